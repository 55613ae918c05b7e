use sa_testkit::history::{Operation, Rig, operations, unsettled};

use crate::support::*;

#[test]
fn random_histories_under_random_faults_keep_every_invariant() {
    let cluster = Cluster::new(Options::default());
    let mut rig = Rig::start(&cluster);
    (1..=2).for_each(|seed| rig.round(seed, 6));
}

/// Plays a history step by step, and describes the state after each step.
fn play(cluster: &Cluster, seed: u64) -> Vec<Value> {
    let ns = cluster.namespace();
    let settle =
        || wait::until("the namespace to settle", || unsettled(cluster, &ns.name, false).is_none());
    settle();
    let steps = operations(seed, 50).into_iter().filter(|step| step.is_for_stock());
    let step = |step: Operation| {
        let deleted = match step {
            Operation::DeleteSecret(secret) => cluster.api.get(SECRETS, &ns.name, secret),
            _ => None,
        };
        step.apply(&cluster.api, &ns.name);
        if let Some(secret) = deleted {
            let account = text(&secret["metadata"]["annotations"][ACCOUNT_NAME]);
            ns.wait_for(ACCOUNTS, account, |account| {
                !listed_secrets(account).contains(&name(&secret))
            });
        }
        settle();
        json!([format!("{step:?}"), describe(cluster, &ns)])
    };
    steps.map(step).collect()
}

/// Every object, without what differs between any two clusters, and without our `jti`.
fn describe(cluster: &Cluster, ns: &Namespace<'_>) -> Value {
    let mut objects = Vec::from_iter(
        [ACCOUNTS, SECRETS, CONFIG_MAPS]
            .into_iter()
            .flat_map(|kind| cluster.api.list(kind, &ns.name, "")),
    );
    let mut particular =
        vec![(ns.name.clone(), "NAMESPACE".to_owned()), (encode(&ns.name), "NAMESPACE".into())];
    let ca = cluster.authority.pem();
    particular.extend([(encode(&ca), "CA".into()), (ca.replace('\n', "\\n"), "CA".into())]);
    for object in &mut objects {
        particular.push((uid(object).into(), format!("UID of {}", name(object))));
        let token = data(object, "token");
        if !token.is_empty() {
            object["data"]["token"] = json!([
                segment(&token, 0)["alg"],
                merged(segment(&token, 1), json!({ "jti": null }))
            ]);
        }
        *object = backup_of(object);
    }
    let text = particular
        .iter()
        .fold(json!(objects).to_string(), |text, (value, name)| text.replace(value, name));
    serde_json::from_str(&text).unwrap()
}

#[test]
fn without_faults_every_step_ends_as_it_does_under_the_stock_controllers() {
    let cluster = Cluster::take();
    let play_all = || {
        std::thread::scope(|scope| {
            [1, 2, 3, 4]
                .map(|seed| {
                    scope.spawn({
                        let cluster = &cluster;
                        move || play(cluster, seed)
                    })
                })
                .map(|history| history.join().unwrap())
        })
    };
    let stock = stock::start(&cluster, &stock::RATE_LIMIT_LIFTED);
    let expected = play_all();
    drop(stock);
    let _controller = cluster.controller(&["--missing-service-account-grace-period=0"]);
    for (seed, (ours, expected)) in play_all().into_iter().zip(expected).enumerate() {
        ours.into_iter()
            .zip(expected)
            .for_each(|(ours, expected)| assert_eq!(ours, expected, "seed {}", seed + 1));
    }
}
