//! TLS, credentials, tokens and keys.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use muster_tests::{Fleet, KEY, Model, Nats, Reply, Sandbox, assert_has, assert_lacks, free_port};
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa};
use serde_json::{Value, json};

use crate::{asks, job, many};

/// Writes `NAME.ca`, and `NAME.crt` and `NAME.key` for 127.0.0.1.
fn issue(place: &Sandbox, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    place.write(format!("{name}.ca"), authority.pem()).write(format!("{name}.crt"), certificate.pem());
    place.write(format!("{name}.key"), key.serialize_pem());
}

fn jwt(signer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({"jti": "id", "iat": 1, "iss": signer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed =
        [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(signer.sign(signed.as_bytes()).unwrap()))
}

/// Writes `NAME.creds`, and gives the configuration of a server that accepts it.
fn enrol(place: &Sandbox, name: &str) -> String {
    let operator = KeyPair::new_operator();
    let user = KeyPair::new_user();
    let [system, account] = [(); 2].map(|()| KeyPair::new_account());
    let token = jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let block = |title: &str, text: &str| format!("-----BEGIN {title}-----\n{text}\n------END {title}------\n\n");
    place.write(
        format!("{name}.creds"),
        block("NATS USER JWT", &token) + &block("USER NKEY SEED", &user.seed().unwrap()),
    );
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "mem_storage": -1});
    let accounts = json!({
        system.public_key(): jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(): jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    });
    let operator = jwt(&operator, &operator, json!({"type": "operator"}));
    let system = system.public_key();
    format!("operator: \"{operator}\"\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload: {accounts}")
}

fn worker_error(variables: &[(&str, String)], changes: &[(&str, &str)]) -> String {
    let mut place = variables.iter().fold(Sandbox::default(), |place, (name, value)| place.set(name, value));
    for (name, value) in changes {
        place = place.set(name, value);
        place.variables.retain(|_, value| !value.is_empty());
    }
    // What waiting cannot mend is not waited for.
    place.start("muster-worker", &["--nats-wait", "1h"]).finish().exits(1).stderr
}

#[test]
fn a_fleet_works_over_mutual_tls_with_a_creds_file_and_says_what_is_wrong_without_them() {
    let place = Sandbox::default();
    let file = |name: &str| place.path(name).display().to_string();
    ["ours", "theirs"].iter().for_each(|name| issue(&place, name));
    let [accounts, _] = ["ours", "theirs"].map(|name| enrol(&place, name));
    let tls = json!({"cert_file": file("ours.crt"), "key_file": file("ours.key"), "ca_file": file("ours.ca"), "verify": true});
    let variables = vec![
        ("MUSTER_NATS_CA", file("ours.ca")),
        ("MUSTER_NATS_CERT", file("ours.crt")),
        ("MUSTER_NATS_KEY", file("ours.key")),
        ("MUSTER_NATS_CREDS", file("ours.creds")),
    ];
    let mut fleet =
        Fleet::on(vec![Nats::with(&format!("jetstream {{ store_dir: store }}\ntls: {tls}\n{accounts}"))], variables);
    fleet.add_worker(&Model::echoing(), &[]);
    fleet.user().run(job(many(3), json!({})), 0);

    let error = |changes: &[(&str, &str)]| worker_error(&fleet.variables, changes);
    assert_has(error(&[("MUSTER_NATS_CA", &file("theirs.ca"))]), &["TLS", "--nats-ca"]);
    assert_has(error(&[("MUSTER_NATS_CERT", ""), ("MUSTER_NATS_KEY", "")]), &["TLS", "--nats-cert"]);
    assert_has(error(&[("MUSTER_NATS_CREDS", &file("theirs.creds"))]), &["refuses the credentials"]);
    assert_has(error(&[("MUSTER_NATS_CREDS", &file("ours.crt"))]), &["not a NATS .creds file"]);
    // A server that offers no TLS is not sent the credentials in the clear.
    let mut plain = Nats::default();
    plain.start();
    assert_has(error(&[("MUSTER_NATS", &plain.url())]), &["TLS"]);
}

#[test]
fn a_password_may_hold_anything_and_a_wrong_one_is_not_printed() {
    let nats = Nats::with("jetstream { store_dir: store }\nauthorization { user: me, password: 'p@ss/w,rd:%41' }");
    let fleet = Fleet::on(
        vec![nats],
        vec![("MUSTER_NATS_USER", "me".into()), ("MUSTER_NATS_PASSWORD", "p@ss/w,rd:%41".into())],
    );
    let error = worker_error(&fleet.variables, &[("MUSTER_NATS", &fleet.nats[0].url().replace("//", "//me:hunter2@"))]);
    assert_has(&error, &["refuses the credentials"]);
    assert_lacks(&error, &["hunter2"]);
}

#[test]
fn a_process_can_wait_for_nats_to_start() {
    let mut nats = Nats::default();
    let place = Sandbox::default();
    let absent = format!("nats://127.0.0.1:{}", free_port());
    assert_has(place.start("muster-worker", &["--nats", &absent]).finish().exits(1).stderr, &["does not answer"]);
    let mut worker = place.start("muster-worker", &["--nats", &nats.url(), "--nats-wait", "2m"]);
    worker.said("waiting for NATS");
    nats.start();
    worker.said("working");
}

#[test]
fn a_read_token_only_reads_and_a_request_past_the_cap_is_refused() {
    let variables = vec![("MUSTER_READ_TOKEN", "reader".into()), ("MUSTER_MAX_REQUEST_MIB", "1".into())];
    let fleet = Fleet::on(vec![Nats::default()], variables);
    let user = fleet.user();
    let reader = fleet.user().set("MUSTER_TOKEN", "reader");
    let run = user.submit(job(many(1), json!({})));
    reader.write("job.yaml", job(many(1), json!({})).to_string());
    for args in [["cancel", &run], ["resume", &run], ["gc", &run], ["submit", "job.yaml"]] {
        assert_has(reader.muster(&args).exits(2).stderr, &["can only read"]);
    }
    assert_eq!(reader.status(&run)["status"], "running");

    user.write("big.yaml", format!("task: {}", "x".repeat(2 << 20)));
    assert_has(user.muster(&["submit", "big.yaml"]).exits(2).stderr, &["--max-request-mib allows 1 MiB"]);
    let alone = Sandbox::default().set("MUSTER_READ_TOKEN", "reader");
    assert_has(alone.start("muster-coordinator", &[]).finish().exits(2).stderr, &["set MUSTER_TOKEN too"]);
}

fn text_under(folder: &Path) -> String {
    let read = |path: &Path| {
        if path.is_dir() {
            text_under(path)
        } else {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
        }
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn no_key_reaches_a_log_metric_trace_journal_or_report() {
    let model = Model::new(|call| match call.subject() {
        "quoted" => Reply::error(400, "invalid_request_error", &format!("no good, {KEY}")),
        _ => Reply::output(format!("a proxy has echoed {KEY}")),
    });
    let collector = muster_tests::Collector::default();
    let variables =
        [("MUSTER_LOG", "trace"), ("MUSTER_TRACE_CONTENT", "true"), ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)];
    let mut fleet = Fleet::on(vec![Nats::default()], variables.map(|(name, value)| (name, value.into())).into());
    let worker = fleet.start_worker(&model, &["--allow-commands"]).said("listening on ");
    let user = fleet.user();
    let subtasks = json!([asks("quoted", &[]), asks("echoed", &[]), {"id": "env", "run": "env"}]);
    let report = user.run(job(subtasks, json!({"tolerate": 1})), 3);
    muster_tests::wait_until("the spans", || collector.spans().len() == 7);

    let stored = text_under(&fleet.nats[0].path("store"));
    assert_has(&stored, &["no good, [key]", "has echoed [key]"]);
    let logs = [fleet.workers[0].stderr(), fleet.coordinators[0].stderr()].concat();
    let metrics = fleet.metrics() + &fleet.get(&format!("{worker}/metrics")).1;
    for text in [stored, logs, metrics, report.to_string(), format!("{:?}", collector.spans())] {
        assert_lacks(text, &[KEY, "fleet-token"]);
    }
}
