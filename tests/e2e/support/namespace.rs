//! The API, narrowed to one test's namespace.

use super::*;

pub struct Namespace<'a> {
    pub(super) api: &'a Api,
    pub name: String,
}

impl Namespace<'_> {
    #[track_caller]
    pub fn create(&self, kind: Kind, object: Value) -> Value {
        self.api.create(kind, &self.name, &object)
    }

    #[track_caller]
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.api.patch(kind, &self.name, name, &patch)
    }

    #[track_caller]
    pub fn delete(&self, kind: Kind, name: &str) {
        self.api.delete(kind, &self.name, name);
    }

    #[track_caller]
    pub fn get(&self, kind: Kind, name: &str) -> Value {
        self.api
            .get(kind, &self.name, name)
            .unwrap_or_else(|| panic!("{} {name} does not exist", kind.1))
    }

    pub fn has(&self, kind: Kind, name: &str) -> bool {
        self.api.get(kind, &self.name, name).is_some()
    }

    #[track_caller]
    pub fn wait_for(&self, kind: Kind, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.api.wait_for(kind, &self.name, name, condition)
    }

    #[track_caller]
    pub fn wait_until_gone(&self, kind: Kind, name: &str) {
        self.api.wait_until_gone(kind, &self.name, name);
    }

    /// Creates an account that lists `secrets`, and returns its UID.
    #[track_caller]
    pub fn account(&self, name: &str, secrets: &[&str]) -> String {
        uid(&self.create(ACCOUNTS, account(name, secrets))).into()
    }

    #[track_caller]
    pub fn recreate_account(&self, name: &str) -> String {
        self.delete(ACCOUNTS, name);
        self.account(name, &[])
    }

    #[track_caller]
    pub fn secret(&self, name: &str, account: &str) -> Value {
        self.create(SECRETS, token_secret(name, account))
    }

    /// Creates a token Secret and waits for its token.
    #[track_caller]
    pub fn filled(&self, name: &str, account: &str) -> String {
        self.secret(name, account);
        self.token(name)
    }

    #[track_caller]
    pub fn token(&self, secret: &str) -> String {
        self.api.token(&self.name, secret)
    }

    #[track_caller]
    pub fn renewed(&self, secret: &str, earlier: &str) -> String {
        self.api.renewed_token(&self.name, secret, earlier)
    }

    #[track_caller]
    pub fn annotate(&self, secret: &str, annotation: &str, value: impl Into<Value>) {
        self.patch(SECRETS, secret, annotated(json!({ annotation: value.into() })));
    }

    pub fn username(&self, account: &str) -> String {
        format!("system:serviceaccount:{}:{account}", self.name)
    }

    /// Waits until the API server takes the Secret's token for the account, and returns the token.
    #[track_caller]
    pub fn working_token(&self, secret: &str, account: &str) -> String {
        wait::until_some(&format!("{secret} to authenticate as {account}"), || {
            Some(self.token(secret))
                .filter(|token| self.api.identity(token) == Some(self.username(account)))
        })
    }

    #[track_caller]
    pub fn wait_until_refused(&self, token: &str) {
        wait::until("the token to be refused", || self.api.identity(token).is_none());
    }

    pub fn events(&self, object: &str) -> Vec<Value> {
        self.api.list(EVENTS, &self.name, &format!("fieldSelector=regarding.name%3D{object}"))
    }

    /// Waits for a Warning Event whose note holds `text`.
    #[track_caller]
    pub fn wait_for_event(&self, object: &str, reason: &str, text: &str) {
        let matches = |event: &Value| {
            event["type"] == "Warning"
                && event["reason"] == reason
                && event["note"].as_str().unwrap().contains(text)
        };
        wait::until(&format!("a {reason} Event about {object} with {text:?}"), || {
            self.events(object).iter().any(matches)
        });
    }

    /// Creates a filled token that the cleaner would delete: listed, unused and marked long ago.
    pub fn abandoned(&self, secret: &str) {
        self.account(secret, &[secret]);
        let labels = labelled(json!({ LAST_USED: days_ago(900), INVALID_SINCE: days_ago(400) }));
        self.create(SECRETS, merged(token_secret(secret, secret), labels));
    }

    /// Returns once the API server's clock has left the second in which `object` was created.
    pub fn await_next_second(&self, object: &Value) {
        let probe = format!("{}?dryRun=All", CONFIG_MAPS.path(&self.name, ""));
        let created = |object: &Value| text(&object["metadata"]["creationTimestamp"]).to_owned();
        wait::until("the next second", || {
            created(&self.api.must("POST", &probe, &named("now"))) > created(object)
        });
    }

    pub fn terminate(&self) {
        self.api.delete(NAMESPACES, "", &self.name);
    }
}
