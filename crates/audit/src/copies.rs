//! Finding tokens inside other Secrets and ConfigMaps, by their fingerprints alone.

use std::collections::{BTreeMap, HashMap, HashSet};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use memchr::memmem;
use sa_cluster::{api, pod_spec::Sample};
use sa_jwt::Fingerprint;
use sa_runtime::{Client, Error, Key, Meta};
use serde::Deserialize;

use crate::rbac::list_widely;

/// `{"alg"`, with which every token begins.
const START: &[u8] = b"eyJhbGci";
/// No token is shorter.
const SHORTEST: usize = 200;
/// A Secret's own base64, and one more inside it, as in a Docker login or a saved manifest.
const ENCODINGS: u8 = 2;

/// A Secret or a ConfigMap.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    metadata: Meta,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

sa_runtime::slim!(Container);

/// For each token Secret, what else holds its token. `owners` has the Secrets by fingerprint.
pub(crate) async fn find(
    client: &Client,
    home: &str,
    owners: &HashMap<Fingerprint, Vec<Key>>,
    progress: impl Fn(usize),
) -> (HashMap<Key, Sample>, Option<Error>) {
    let (mut copies, mut read, mut failure) = (HashMap::<Key, Sample>::new(), 0, None);
    for kind in [api::SECRETS, api::CONFIG_MAPS] {
        let search = |Container { metadata, data, binary_data }| {
            let (key, mut found) = (metadata.key(), HashSet::new());
            let annotations = metadata.known.annotations.iter().flatten();
            for (_, value) in data.iter().chain(&binary_data).chain(annotations) {
                fingerprints(value.as_bytes(), ENCODINGS, &mut found);
            }
            for owner in found.iter().filter_map(|token| owners.get(token)).flatten() {
                if kind != api::SECRETS || *owner != key {
                    copies.entry(owner.clone()).or_default().add(key.to_string());
                }
            }
            read += 1;
            progress(read);
        };
        failure = failure.or(list_widely(client, kind, home, search).await.err());
    }
    (copies, failure)
}

fn fingerprints(text: &[u8], encodings: u8, found: &mut HashSet<Fingerprint>) {
    let runs = |others: &'static [u8]| {
        let is_outside = move |byte: &u8| !byte.is_ascii_alphanumeric() && !others.contains(byte);
        text.split(is_outside).filter(|run| run.len() >= SHORTEST)
    };
    for run in runs(b"-_.") {
        for parts in Vec::from_iter(run.split(|byte| *byte == b'.')).windows(3) {
            if let Some(start) = memmem::rfind(parts[0], START) {
                found.insert(sa_jwt::fingerprint(
                    &[&parts[0][start..], parts[1], parts[2]].join(&b'.'),
                ));
            }
        }
    }
    if encodings == 0 {
        return;
    }
    let lines = Vec::from_iter(text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii));
    let is_base64 =
        |line: &[u8]| line.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
    let blocks =
        lines.split(|line| !is_base64(line)).filter(|block| block.len() > 1).map(<[_]>::concat);
    for encoded in runs(b"+/").map(Vec::from).chain(blocks) {
        let unpadded = encoded.split(|byte| *byte == b'=').next().unwrap_or_default();
        fingerprints(&BASE64.decode(unpadded).unwrap_or_default(), encodings - 1, found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_found_in_json_yaml_and_base64_and_a_longer_one_is_another() {
        let token = format!("eyJhbGciOiJSUzI1NiJ9.{}.c2ln-_x", "e".repeat(300));
        let holds = |text: &str| {
            let mut found = HashSet::new();
            fingerprints(text.as_bytes(), ENCODINGS, &mut found);
            found.contains(&sa_jwt::fingerprint(token.as_bytes()))
        };
        let login = format!(r#"{{"auth":"{}"}}"#, BASE64.encode(format!("user:{token}")));
        for text in [
            format!(r#"{{"bearerToken":"{token}"}}"#),
            format!("users:\r\n- token: {token}\r\n"),
            format!(r#""line\n{token}\n""#),
            format!("It is {token}."),
            login,
            format!("TOKEN={}==\n", BASE64.encode(&token)),
            String::from_iter(
                BASE64
                    .encode(&token)
                    .as_bytes()
                    .chunks(76)
                    .map(|line| format!("  {}\n", line.escape_ascii())),
            ),
        ] {
            assert!(holds(&text) && holds(&BASE64.encode(&text)), "{text}");
        }
        assert!(!holds(&format!("{token}x")));
    }
}
