//! Where credentials come from, and that they go nowhere else. Every server here is on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::{fs, thread};

use jitcache_tests::minio::{PASSWORD, USER};
use jitcache_tests::{Run, files_under, need, personal};

use crate::machine::{Machine, Settings, keys, using, with};
use crate::site::Site;

/// A server that gives `answer`'s status, further headers and body. Also returns its requests.
pub fn mock(answer: fn(&str) -> (u16, &'static str, String)) -> (String, mpsc::Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (mut source, mut head, mut body) =
                (BufReader::new(&stream), String::new(), Vec::new());
            while !head.ends_with("\r\n\r\n") && source.read_line(&mut head).unwrap_or(0) > 0 {}
            let length =
                head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let _ = source.take(length.unwrap_or(0)).read_to_end(&mut body);
            let request = head + &String::from_utf8_lossy(&body);
            let (status, headers, body) = answer(&request);
            let _ = log.send(request);
            let length = body.len();
            let _ = write!(
                stream,
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
            );
        }
    });
    (url, requests)
}

fn settings(all: &[(&str, &str)]) -> Settings {
    all.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

pub fn mock_bucket(url: &str) -> Settings {
    settings(&[
        ("JITCACHE_REMOTE", "s3://bucket"),
        ("AWS_ENDPOINT_URL", url),
        ("AWS_ACCESS_KEY_ID", "hunter2-id"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2-secret"),
        ("AWS_SESSION_TOKEN", "hunter2-token"),
    ])
}

#[test]
fn values_that_end_in_a_line_break_work() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    let mounted = using(&site).into_iter().zip(["\n", "\r\n"].iter().cycle());
    machine
        .builds(&mounted.map(|((name, value), end)| (name, value + end)).collect(), "kernel:0:2:1");
    assert_eq!(keys(&site), 2);
}

#[test]
fn a_job_with_good_credentials_is_served_and_finishes_the_uploads_of_one_without() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    let expired = machine
        .job(&with(&using(&site), "AWS_SECRET_ACCESS_KEY", "expired"), "early:0:2:1")
        .succeed();
    assert!(expired.stderr.contains("not reached the remote store"), "{expired}");
    machine.builds(&using(&site), "late:0:4:1");
    assert_eq!(keys(&site), 6);
}

#[test]
fn an_aws_profile_gives_the_server_and_the_keys() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    let server = format!("http://{}", site.relay().address);
    let answer =
        format!(r#"{{"Version": 1, "AccessKeyId": "{USER}", "SecretAccessKey": "{PASSWORD}"}}"#);
    let answer = machine.write("answer.json", answer);
    let config = format!(
        "[default]\r\nendpoint_url = {server}\r\n\r\n[profile helper]\r\nendpoint_url = {server}\r\ncredential_process = cat {}\r\n",
        answer.display()
    );
    machine.write("home/.aws/config", config);
    machine.write(
        "home/.aws/credentials",
        format!("[default]\naws_access_key_id={USER}\naws_secret_access_key = {PASSWORD}\n"),
    );
    let job = settings(&[
        ("JITCACHE_REMOTE", &site.url),
        ("JITCACHE_REMOTE_PATIENCE", "2min"),
        ("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1"),
    ]);
    machine.builds(&job, "first:0:1:1");
    machine.builds(&with(&job, "AWS_PROFILE", "helper"), "second:0:2:1");
    assert_eq!(keys(&site), 3);
    let mistyped = machine.job(&with(&job, "AWS_PROFILE", "helpr"), "third:0:1:1").succeed();
    assert!(mistyped.stderr.contains("AWS_PROFILE: ") && keys(&site) == 3, "{mistyped}");
}

#[test]
fn googles_external_account_is_exchanged_for_a_token() {
    let (url, requests) =
        mock(|request| match request.contains("subject_token=from-the-cluster") {
            true => (
                200,
                "",
                r#"{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}"#.into(),
            ),
            false => (404, "", String::new()),
        });
    let machine = need!(Machine::new());
    let account = serde_json::json!({
        "type": "external_account",
        "audience": "//iam.example/pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{url}/token"),
        "credential_source": { "file": machine.write("token", "from-the-cluster"), "format": { "type": "text" } },
    });
    machine.write("work/account.json", account.to_string());
    let job = settings(&[
        ("JITCACHE_REMOTE", "gs://bucket"),
        ("JITCACHE_REMOTE_READ_ONLY", "1"),
        ("JITCACHE_REMOTE_PATIENCE", "2min"),
        ("GOOGLE_BASE_URL", &url),
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        ("GCE_METADATA_IP", "127.0.0.1:1"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "account.json"),
    ]);
    machine.builds(&job, "kernel:0:1:1");
    let (exchanges, reads): (Vec<_>, Vec<_>) =
        requests.try_iter().partition(|it| it.starts_with("POST /token"));
    assert!(exchanges.len() == 1 && !reads.is_empty(), "{exchanges:?}");
    assert!(reads.iter().all(|it| it.contains("authorization: Bearer granted")), "{reads:?}");
}

#[test]
fn an_error_that_quotes_the_request_leaks_nothing() {
    let (url, _) = mock(|request| {
        (403, "", format!("<Error><Code>ExpiredToken</Code><Request>{request}</Request></Error>"))
    });
    let (machine, job) = (need!(Machine::new()), with(&mock_bucket(&url), "JITCACHE_LOG", "debug"));
    let mut said = machine.job(&job, "kernel:0:4:1").succeed().stderr;
    for report in ["stats", "why", "doctor"] {
        said += &machine.ask(&job, &[report]).finish().stdout;
    }
    assert!(said.contains("ExpiredToken"), "{said}");
    let daemon = personal::daemons(&machine).remove(0);
    said += &String::from_utf8_lossy(&fs::read(daemon.join("environ")).unwrap());
    machine.jitcache(&["stop"]).succeed();
    for file in files_under(machine.root()) {
        said += &String::from_utf8_lossy(&fs::read(file).unwrap());
    }
    assert_eq!(
        said.lines().find(|line| line.contains("hunter2") || line.contains("Signature=")),
        None
    );
}

#[test]
fn a_mistyped_store_of_a_read_only_job_is_an_error() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    let reader = with(&using(&site), "JITCACHE_REMOTE_READ_ONLY", "1");
    for (url, cause) in [("s3://bukket", "NoSuchBucket"), ("file:///absent/folder", "No such file")]
    {
        let job = with(&reader, "JITCACHE_REMOTE", url);
        let doctor = machine.ask(&job, &["doctor"]).finish();
        assert!(!doctor.status.success() && doctor.stdout.contains(cause), "{doctor}");
    }
}
