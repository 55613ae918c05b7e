//! Builders and accessors for the objects that tests, the demo and the benchmark all use.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD as BASE64, BASE64_URL_SAFE_NO_PAD as BASE64URL},
};
use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::api::{Api, CONFIG_MAPS};

pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
pub const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
pub const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
pub const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
pub const LIFETIME: &str = "sa-controller-manager/lifetime";
pub const EXPIRES: &str = "sa-controller-manager/expires";
pub const DISABLED: &str = "sa-controller-manager/disabled";
pub const RENEWED: &str = "sa-controller-manager/renewed";
pub const ROOT_CA: &str = "kube-root-ca.crt";
pub const TRACKING: &str = "kube-apiserver-legacy-service-account-token-tracking";
pub const ONLY_TOKENS: &str = "fieldSelector=type%3Dkubernetes.io%2Fservice-account-token";

pub fn named(name: &str) -> Value {
    json!({ "metadata": { "name": name } })
}

/// An account that lists `secrets`, which is what makes their tokens count as auto-generated.
pub fn account(name: &str, secrets: &[&str]) -> Value {
    let secrets: Vec<_> = secrets.iter().map(|secret| json!({ "name": secret })).collect();
    json!({ "metadata": { "name": name }, "secrets": secrets })
}

pub fn token_secret(name: &str, account: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": { "name": name, "annotations": { ACCOUNT_NAME: account } },
    })
}

/// A Secret whose token has a claim of 740 kB.
pub fn huge_claim(index: usize) -> Value {
    let claim = |name: &str| format!("kubernetes.io/serviceaccount/{name}");
    let token = unsigned_token(&json!({
        "iss": "kubernetes/serviceaccount",
        "sub": "system:serviceaccount:n:a",
        claim("namespace"): "n",
        claim("secret.name"): "x".repeat(740_000),
        claim("service-account.name"): "a",
        claim("service-account.uid"): "1",
    }));
    merged(
        token_secret(&format!("s{index}"), "default"),
        json!({ "data": { "token": encode(token) } }),
    )
}

/// It lists 50,000 Secrets.
pub fn huge_account(index: usize) -> Value {
    let names = Vec::from_iter((0..50_000).map(|name| format!("{name:05x}")));
    account(&format!("a{index}"), &Vec::from_iter(names.iter().map(String::as_str)))
}

/// 1.2 MB, for the account `late`.
pub fn huge_empty_secret(index: usize) -> Value {
    let secret = merged(
        token_secret(&format!("s{index}"), "late"),
        annotated(json!({ "large": "x".repeat(200_000) })),
    );
    merged(secret, json!({ "data": { "large": encode("x".repeat(1_000_000)) } }))
}

fn unsigned_token(claims: &Value) -> String {
    format!(
        "{}.{}.AAAA",
        BASE64URL.encode(r#"{"alg":"RS256"}"#),
        BASE64URL.encode(claims.to_string())
    )
}

/// A binding of either kind. `role` is `KIND/NAME`.
pub fn binding(name: &str, role: &str, subject: Value) -> Value {
    let (kind, role) = role.split_once('/').expect("a kind and a name");
    merged(named(name), json!({ "roleRef": { "kind": kind, "name": role }, "subjects": [subject] }))
}

pub fn account_subject(namespace: &str, account: &str) -> Value {
    json!({ "kind": "ServiceAccount", "namespace": namespace, "name": account })
}

/// A Pod's spec, with `secret` as a volume.
pub fn mounting(secret: &str) -> Value {
    json!({ "volumes": [{ "name": "token", "secret": { "secretName": secret } }] })
}

pub fn pod(name: &str, spec: Value) -> Value {
    let containers = json!({ "containers": [{ "name": "main", "image": "none" }] });
    json!({ "metadata": { "name": name }, "spec": merged(containers, spec) })
}

pub fn labelled(labels: Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

pub fn annotated(annotations: Value) -> Value {
    json!({ "metadata": { "annotations": annotations } })
}

/// Lays `extra` over `base`, object by object.
pub fn merged(mut base: Value, extra: Value) -> Value {
    match extra {
        Value::Object(fields) if base.is_object() => {
            for (name, value) in fields {
                base[&name] = merged(base[&name].take(), value);
            }
            base
        }
        other => other,
    }
}

pub fn encode(text: impl AsRef<[u8]>) -> String {
    BASE64.encode(text)
}

/// A Secret's value, or nothing.
pub fn data(secret: &Value, key: &str) -> String {
    String::from_utf8_lossy(&BASE64.decode(text(&secret["data"][key])).unwrap_or_default()).into()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn listed_secrets(account: &Value) -> Vec<&str> {
    items(&account["secrets"]).iter().map(|secret| text(&secret["name"])).collect()
}

/// A token's header (0) or claims (1).
pub fn segment(token: &str, index: usize) -> Value {
    let encoded = token.split('.').nth(index).unwrap_or_default();
    serde_json::from_slice(&BASE64URL.decode(encoded).unwrap_or_default()).unwrap_or_default()
}

/// The seconds for which a token was issued, or `None` for a permanent one.
pub fn life(token: &str) -> Option<i64> {
    let claims = segment(token, 1);
    Some(claims["exp"].as_i64()? - claims["iat"].as_i64()?)
}

/// Asks for short-lived tokens.
pub fn renewing(secret: Value, lifetime: &str) -> Value {
    merged(secret, annotated(json!({ LIFETIME: lifetime })))
}

pub fn days_ago(days: i64) -> String {
    (Utc::now() - TimeDelta::days(days)).date_naive().to_string()
}

/// Sets the date from which token use counts as tracked.
pub fn track_since(api: &Api, date: &str) {
    api.wait_for(CONFIG_MAPS, "kube-system", TRACKING, |_| true);
    api.patch(CONFIG_MAPS, "kube-system", TRACKING, &json!({ "data": { "since": date } }));
}
