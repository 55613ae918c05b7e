//! A control plane for one test. Starting one takes seconds, so most are cleaned and used again.

use std::{
    ops::{Deref, DerefMut},
    sync::LazyLock,
};

use parking_lot::Mutex;
use sa_testkit::ControlPlane;

use super::*;

static RBAC: LazyLock<String> = LazyLock::new(tools::chart_rbac);
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

pub struct Cluster {
    plane: Option<ControlPlane>,
    namespaces: Mutex<Vec<String>>,
    reusable: bool,
}

impl Cluster {
    /// One that trusts a P-256, a P-384 and a P-521 key besides its RSA key.
    pub fn take() -> Self {
        let idle = IDLE.lock().pop();
        let other_keys = || vec![SigningKey::p256(), SigningKey::p384(), SigningKey::p521()];
        let plane = idle
            .unwrap_or_else(|| start(Options { other_keys: other_keys(), ..Options::default() }));
        Self { plane: Some(plane), namespaces: Mutex::default(), reusable: true }
    }

    /// A new one, for a test that needs other options or leaves traces outside its namespaces.
    pub fn new(options: Options) -> Self {
        Self { plane: Some(start(options)), namespaces: Mutex::default(), reusable: false }
    }

    /// A new one, for objects too large to log.
    pub fn unaudited() -> Self {
        let plane = ControlPlane::start(Options::default());
        plane.install_rbac(&RBAC);
        Self { plane: Some(plane), namespaces: Mutex::default(), reusable: false }
    }

    /// A new one that has never heard of sa-controller-manager.
    pub fn bare() -> Self {
        let plane = ControlPlane::start(Options { audit: true, ..Options::default() });
        Self { plane: Some(plane), namespaces: Mutex::default(), reusable: false }
    }

    pub fn namespace(&self) -> Namespace<'_> {
        let name = format!("test-{}", fastrand::u32(..));
        self.api.create(NAMESPACES, "", &named(&name));
        self.namespaces.lock().push(name.clone());
        self.existing(&name)
    }

    pub fn existing(&self, namespace: &str) -> Namespace<'_> {
        Namespace { api: &self.api, name: namespace.into() }
    }

    /// A controller that is ready. It may be a standby.
    pub fn replica(&self, port: u16, flags: &[&str]) -> Controller {
        Controller::launch(self, port, &[&["-v=9"], flags].concat()).ready()
    }

    pub fn controller(&self, flags: &[&str]) -> Controller {
        self.replica(self.port, flags).leading()
    }

    pub fn proxied(&self, flags: &[&str]) -> (Proxy, Controller) {
        let proxy = Proxy::start(self);
        let controller = self.replica(proxy.port, flags).leading();
        (proxy, controller)
    }

    /// Returns once the controller has dealt with everything that happened before the call. Each
    /// watch is ordered, so it is enough to see it react to a later change of each kind.
    #[track_caller]
    pub fn settle(&self, controller: &Controller) {
        let canary = self.namespace();
        for (kind, name) in [(ACCOUNTS, "default"), (CONFIG_MAPS, ROOT_CA)] {
            canary.wait_for(kind, name, |_| true);
            canary.delete(kind, name);
            canary.wait_for(kind, name, |_| true);
        }
        canary.filled("canary", "default");
        canary.delete(SECRETS, "canary");
        controller.wait_until_idle();
    }

    /// Returns once a whole cleaner pass has begun and ended after the call.
    pub fn await_cleaner_pass(&self, controller: &Controller) {
        self.settle(controller);
        for _ in 0..2 {
            let last = controller.metric("cleaner_last_success_timestamp_seconds");
            controller
                .wait_for_metric("cleaner_last_success_timestamp_seconds", |time| time > last);
        }
    }

    /// The tracking ConfigMap as it is now, but for its date.
    pub fn tracking_reply(&self, since: Value) -> Fault {
        let path = CONFIG_MAPS.path("kube-system", TRACKING) + "?dryRun=All";
        Fault::Replay(self.api.must("PATCH", &path, &json!({ "data": { "since": since } })))
    }

    /// Lets time pass, as counted in renewals of the Lease.
    pub fn await_renewals(&self, count: usize) {
        let renewals = self.api.watch(
            LEASES,
            "kube-system",
            &format!("fieldSelector=metadata.name%3D{ACCOUNT}&timeoutSeconds=60"),
        );
        assert_eq!(renewals.take(count).count(), count);
    }

    /// Runs a command as the administrator.
    pub fn cli(&self, arguments: &[&str]) -> Run {
        self.cli_with_input(arguments, "")
    }

    pub fn cli_with_input(&self, arguments: &[&str], input: &str) -> Run {
        run(tools::product().args(arguments).env("KUBECONFIG", self.admin_kubeconfig()), input)
    }

    pub fn key_flag(&self, key: &SigningKey) -> String {
        flag(KEY_FLAG, self.new_file(&key.private))
    }

    /// Fills a Secret with a token that the API server rejects, as the stock controller does when
    /// it is given the wrong key.
    pub fn fill_with_untrusted_key(&self, namespace: &Namespace<'_>, secrets: &[(&str, &str)]) {
        let _stock = stock::start(
            self,
            &[&self.key_flag(&SigningKey::p256()), "--controllers=serviceaccount-token"],
        );
        secrets.iter().for_each(|(secret, account)| drop(namespace.filled(secret, account)));
    }

    /// Takes from the controllers the permission that the first release did not have.
    pub fn forbid_token_requests(&self) {
        let mut rules = items(&self.api.get(CLUSTER_ROLES, "", ACCOUNT).unwrap()["rules"]).to_vec();
        rules.retain(|rule| rule["resources"] != json!(["serviceaccounts/token"]));
        self.api.patch(CLUSTER_ROLES, "", ACCOUNT, &json!({ "rules": rules }));
        let request =
            json!({ "verb": "create", "resource": "serviceaccounts", "subresource": "token" });
        wait::until("RBAC to take effect", || !self.allows(&request));
    }

    /// Swaps a renewed token for the one that it would be, had it been issued `seconds` earlier.
    pub fn age(&self, ns: &Namespace<'_>, secret: &str, seconds: i64) -> String {
        let token = ns.token(secret);
        let mut claims = segment(&token, 1);
        for time in ["iat", "nbf", "exp"] {
            claims[time] = json!(claims[time].as_i64().unwrap() - seconds);
        }
        let aged = self.key.sign(&segment(&token, 0), &claims);
        let hash = tools::stdout(std::process::Command::new("sha256sum").arg(self.new_file(&aged)));
        ns.patch(
            SECRETS,
            secret,
            with_data(annotated(json!({ RENEWED: hash[..32] })), &[("token", &aged)]),
        );
        aged
    }

    /// Gives a user of this name some permissions everywhere. Use it with `--as`.
    pub fn user_allowed(&self, rules: Value) -> String {
        let user = format!("user-{}", fastrand::u32(..));
        self.api.create(CLUSTER_ROLES, "", &merged(named(&user), json!({ "rules": rules })));
        let subject = json!({ "kind": "User", "name": user });
        self.api.create(
            CLUSTER_ROLE_BINDINGS,
            "",
            &binding(&user, &format!("ClusterRole/{user}"), subject),
        );
        let first = json!({ "verb": rules[0]["verbs"][0], "resource": rules[0]["resources"][0] });
        wait::until("RBAC to take effect", || self.allows_user(&user, &first));
        user
    }
}

fn start(options: Options) -> ControlPlane {
    let plane = ControlPlane::start(Options { audit: true, ..options });
    plane.install_rbac(&RBAC);
    plane
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().unwrap()
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut ControlPlane {
        self.plane.as_mut().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.reusable && !std::thread::panicking() {
            for namespace in self.namespaces.lock().iter() {
                assert_no_credential(&format!("{:?}", self.api.list(EVENTS, namespace, "")));
                self.remove_namespace(namespace);
            }
            self.api.request("DELETE", &LEASES.path("kube-system", ACCOUNT), &Value::Null);
            track_since(&self.api, &days_ago(0));
            IDLE.lock().extend(self.plane.take());
        }
    }
}
