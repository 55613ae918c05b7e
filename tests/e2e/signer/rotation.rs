use std::{fs, os::unix::fs::MetadataExt};

use super::*;

fn listed(rig: &Rig, id: &str) -> Value {
    items(&rig.keys(&["list", "-o=json"]).exits(0).json()["items"])
        .iter()
        .find(|key| key["id"] == id)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn a_key_is_published_before_it_signs_and_retired_only_when_nothing_needs_it() {
    let rig = Rig::start(None);
    let (_controller, ns) = (rig.controller(), rig.cluster.namespace());
    let legacy = ns.filled("s", "default");
    let (old, path) = (key_id(&legacy), rig.folder.path().join("keys"));
    rig.keys(&["retire", &old, "--force", "--yes"]).exits(1).says("no other key could");

    let new = rig.rotate(&[]);
    rig.signer()
        .wait_for_metric(&format!(r#"signer_key{{key_id="{new}",role="published""#), |_| true);
    assert_eq!(key_id(&rig.fresh().unwrap()), old);
    if tools::kubernetes_minor() >= 34 {
        wait::until("the new key to be trusted", || listed(&rig, &new)["trusted"] == true);
    }
    let key = listed(&rig, &old);
    assert_eq!(
        json!([
            key["state"],
            key["backend"],
            key["algorithm"],
            key["tokenSecrets"],
            key["trusted"]
        ]),
        json!(["signing", "file", "RS256", 1, true])
    );
    assert_eq!(key["signsUntil"], listed(&rig, &new)["signsFrom"]);
    rig.keys(&["retire", &old, "--yes"]).exits(1).says("it signs now");

    let (from, pending) = (text(&key["signsUntil"]), fs::read_to_string(&path).unwrap());
    let switched = |days| pending.replace(from, &format!("{}T00:00:00Z", days_ago(days)));
    rig.rewrite("keys", &switched(1));
    rig.keys(&["retire", &old, "--hide", "--yes"]).exits(1).says("48 hours after");
    rig.rewrite("keys", &switched(3));
    rig.keys(&["retire", &old, "--yes"])
        .exits(1)
        .says(&format!("{}/s", ns.name))
        .says("reissue --key-id");
    let elsewhere = Cluster::take();
    rig.keys(&["retire", &old, "--yes", &flag("kubeconfig", elsewhere.admin_kubeconfig())])
        .exits(1)
        .says("another cluster");
    rig.keys(&["retire", &old, "--hide"]).exits(2).says("--yes");
    assert_eq!(fs::read_to_string(&path).unwrap(), switched(3));

    rig.keys(&["retire", &old, "--hide", "--yes"]).exits(0);
    rig.signer().wait_for_metric(&format!(r#"signer_key{{key_id="{old}",role="hidden""#), |_| true);
    wait::until("the old key to leave discovery", || !rig.publishes(&legacy));
    assert_eq!(
        [&listed(&rig, &old)["state"], &listed(&rig, &old)["tokenSecrets"]],
        [&json!("hidden"), &json!(1)]
    );
    rig.keys(&["retire", &old, "--yes"]).exits(1).says("1 token Secret");
    wait::until("the token to be reissued", || {
        rig.cluster.cli(&["reissue", &format!("--key-id={old}"), "-A", "--yes"]).code == 0
    });
    rig.keys(&["retire", &old, "--yes"]).exits(0).says("No token Secret uses it");
    rig.signer().wait_for_log(&format!("its tokens no longer work key_id={old}"));
    assert_eq!(key_id(&ns.working_token("s", "default")), new);
}

#[test]
fn a_leaked_key_that_signs_is_gone_at_once_whichever_file_holds_it() {
    let rig = Rig::start(None);
    let token = rig.fresh().unwrap();
    rig.rewrite("hidden", &rig.cluster.key.public);
    let next = rig.rotate(&[]);
    rig.keys(&["retire", &key_id(&token), "--force", "--yes"])
        .exits(0)
        .says(&format!("Key {next} signs from now on"));
    wait::until("the token to be refused", || rig.cluster.api.identity(&token).is_none());
    rig.cluster.api.wait_until_accepted(&rig.wait_until_signing_with(&next));

    let waiting = rig.rotate(&[]);
    let clean = rig.rotate(&["--after=0"]);
    assert_eq!(
        [&listed(&rig, &waiting)["state"], &listed(&rig, &clean)["state"]],
        ["verifying", "signing"]
    );
    assert_eq!(
        rig.keys(&["list", "--public"]).exits(0).stdout.matches("BEGIN PUBLIC KEY").count(),
        3
    );
}

#[test]
fn as_root_edits_keep_the_mode_and_owner_and_lose_no_key_when_raced_or_killed() {
    let (folder, first) = (scratch(), SigningKey::p256());
    let (path, link) = (folder.path().join("keys"), folder.path().join("link"));
    let keys = |command: &str| {
        let mut keys = tools::product();
        keys.args(["keys", command, &flag("key-file", &link)]);
        keys
    };
    let count = || items(&run(keys("list").arg("-o=json"), "").exits(0).json()["items"]).len();
    let saved = format!("\u{feff}a note\r\n{}", first.private.replace('\n', "\r\n").trim_end());
    std::os::unix::fs::symlink(&path, &link).unwrap();
    for (content, mode, cause) in [
        ("some other file", 0o600, "no key"),
        ("", 0o644, "chmod 600"),
        (&saved[..99], 0o600, "damaged"),
    ] {
        fs::write(&path, content)
            .and(fs::set_permissions(&path, PermissionsExt::from_mode(mode)))
            .unwrap();
        run(&mut keys("rotate"), "").exits(1).says(cause);
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
    }
    fs::write(&path, &saved)
        .and(fs::set_permissions(&path, PermissionsExt::from_mode(0o640)))
        .unwrap();
    std::os::unix::fs::chown(&path, Some(4242), Some(4243)).unwrap();

    std::thread::scope(|scope| {
        (0..6).for_each(|_| drop(scope.spawn(|| run(&mut keys("rotate"), "").exits(0))))
    });
    assert_eq!(count(), 7);
    // A limit on the file's size kills the process in the middle of its write.
    let mut limited = Command::new("prlimit");
    assert!(
        !limited
            .arg("--fsize=2000")
            .arg(tools::product_path())
            .args(keys("rotate").get_args())
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(count(), 7);
    run(&mut keys("rotate"), "").exits(0);
    let file = path.metadata().unwrap();
    assert_eq!((count(), file.mode() & 0o777, file.uid(), file.gid()), (8, 0o640, 4242, 4243));
    assert!(link.is_symlink() && fs::read_dir(&folder).unwrap().count() == 2);
}
