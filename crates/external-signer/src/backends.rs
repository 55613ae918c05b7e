//! Where a key can be held, other than in the key file.

#[cfg(not(target_feature = "crt-static"))]
mod pkcs11;
mod transit;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use percent_encoding::percent_decode_str;
use sa_jwt::{PublicKey, key_file::Reference};
use tokio::time::timeout;

/// Well under the time for which a kubelet or our own controller waits.
const DEADLINE: Duration = Duration::from_secs(3);
/// Loading a module and logging in can take much longer than a signature.
const FIRST_CONTACT: Duration = Duration::from_secs(30);

/// No error may hold a PIN or a login token.
pub(crate) trait Backend: Send + Sync {
    /// The key, and the reference that will always lead to that very key.
    fn describe(&self) -> BoxFuture<'_, Result<(PublicKey, Reference), String>>;

    /// A signature in the form that a JWS holds, before base64.
    fn sign<'a>(
        &'a self,
        key: &'a PublicKey,
        message: &'a [u8],
    ) -> BoxFuture<'a, Result<Vec<u8>, String>>;

    /// Gives up its connections, after a call that did not end in time.
    fn reset(&self) {}
}

/// Checks the reference's form, and contacts nothing.
pub(crate) fn open(reference: &Reference) -> Result<Arc<dyn Backend>, String> {
    match reference {
        Reference::Transit(url) => Ok(Arc::new(transit::Transit::new(url)?)),
        #[cfg(not(target_feature = "crt-static"))]
        Reference::Pkcs11(uri) => Ok(Arc::new(pkcs11::Token::new(uri)?)),
        #[cfg(target_feature = "crt-static")]
        Reference::Pkcs11(_) => Err("this static binary cannot load a PKCS#11 module; use the \
                                     one in the -pkcs11 archive of `make dist`, or one from \
                                     `cargo install`"
            .into()),
    }
}

/// Reads a key that is to be added, and has it sign.
pub async fn examine(reference: &Reference) -> Result<(PublicKey, Reference), String> {
    let (key, pinned) = within(FIRST_CONTACT, open(reference)?.describe()).await?;
    if !key.is_strong() {
        return Err("the key is too weak; use RSA of 2048 bits or more, or ECDSA".into());
    }
    sign(&*open(&pinned)?, &key, PROBE).await?;
    Ok((key, pinned))
}

/// It is no JWS, so its signature is good for nothing.
pub(crate) const PROBE: &[u8] = b"sa-controller-manager probe";

/// Returns only a signature that `key` verifies.
pub(crate) async fn sign(
    backend: &dyn Backend,
    key: &PublicKey,
    message: &[u8],
) -> Result<Vec<u8>, String> {
    let Ok(signed) = timeout(DEADLINE, backend.sign(key, message)).await else {
        backend.reset();
        return Err(late(DEADLINE));
    };
    Some(signed?).filter(|signature| key.verifies_bytes(message, signature)).ok_or(
        "its signature does not match the public key; the back end now holds another key under \
         that name"
            .into(),
    )
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    timeout(limit, work).await.map_err(|_| late(limit))?
}

fn late(limit: Duration) -> String {
    format!("it did not answer within {limit:?}")
}

/// The `name=value` parts of a reference, decoded.
struct Attributes(BTreeMap<&'static str, Vec<u8>>);

impl Attributes {
    /// An error quotes nothing, since a part that is not known may be a secret.
    fn parse<'a>(
        parts: impl Iterator<Item = &'a str>,
        known: &[&'static str],
    ) -> Result<Self, String> {
        let mut attributes = BTreeMap::new();
        for part in parts.filter(|part| !part.is_empty()) {
            let (name, value) = part.split_once('=').unwrap_or((part, ""));
            let name = known.iter().find(|known| **known == name).ok_or_else(|| {
                format!(
                    "it may have only the attributes {}; a PIN or a token goes in a file of its \
                     own",
                    known.join(", ")
                )
            })?;
            if part.contains(|c: char| c.is_whitespace() || c.is_control()) {
                return Err(format!(
                    "its {name} has a space or a control character; write a space as %20"
                ));
            } else if attributes.insert(*name, percent_decode_str(value).collect()).is_some() {
                return Err(format!("it has {name} twice"));
            }
        }
        Ok(Self(attributes))
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|value| String::from_utf8_lossy(value).into())
    }

    /// The signer runs in another folder than the command that writes the reference.
    fn path(&self, name: &str) -> Result<Option<Box<Path>>, String> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let path =
            Path::new(text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(&text));
        path.is_absolute()
            .then(|| Some(path.into()))
            .ok_or(format!("its {name} must be a file's absolute path"))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    sa_runtime::file::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))
}

/// A PIN or a token, without what an editor adds.
fn read_secret(path: &Path) -> Result<String, String> {
    let text = String::from_utf8_lossy_owned(read(path)?);
    let secret = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if secret.is_empty() || secret.contains(char::is_control) {
        return Err(format!("{path:?} must hold one line of UTF-8 text"));
    }
    Ok(secret.into())
}
