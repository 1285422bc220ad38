//! TCP listeners: TLS, tokens, client certificates, rights and namespaces.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::{thread, time::Duration};

use jitcache_proto::v1::*;
use jitcache_tests::minio::job;
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Daemon, Run, Sandbox, need, product, toolchain};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::client::*;
use crate::process::refusal;

/// Each one's token is its namespace, followed by "-secret".
const CREDENTIALS: [(&str, &str); 6] = [
    ("pull", "'read', 'write'"),
    ("other", "'read', 'write'"),
    ("reader", "'read'"),
    ("writer", "'write'"),
    ("release", "'read', 'publish'"),
    ("operator", "'administer'"),
];

const TLS: &str = "
[tls]
certificate-file = 'server.crt'
key-file = 'server.key'
client-ca-file = 'ca.crt'

[[credential]]
certificate-name = 'farm.test'
namespace = 'farm'
rights = ['read', 'write']
";

/// The first word in the daemon's log that starts with `start`.
pub fn logged_url(daemon: &mut Daemon, start: &str) -> String {
    daemon.process.wait_for_text("listening on unix:");
    daemon.log().split_whitespace().find(|word| word.starts_with(start)).unwrap().to_owned()
}

fn write_config(sandbox: &Sandbox, more: &str) -> String {
    let mut config = more.to_owned();
    for (name, rights) in CREDENTIALS {
        sandbox.write(format!("work/{name}.token"), format!("{name}-secret\r\n"));
        config += &format!(
            "[[credential]]\ntoken-file = '{name}.token'\nnamespace = '{name}'\nrights = [{rights}]\n"
        );
    }
    sandbox.write("work/config.toml", config).display().to_string()
}

fn listen(sandbox: &Sandbox, scheme: &str, more: &str) -> (Daemon, String) {
    let (config, endpoint) = (write_config(sandbox, more), format!("{scheme}://127.0.0.1:0"));
    let mut command = sandbox.daemon_command();
    command.args(["--config", &config, "--listen", &endpoint]).env("JITCACHE_LOG", "trace");
    let mut daemon = Daemon::start(command, sandbox.socket());
    let url = logged_url(&mut daemon, &format!("{scheme}://"));
    (daemon, url)
}

/// Two authorities, the server's certificate, and three for clients of which only one will do.
fn make_certificates(sandbox: &Sandbox) -> Option<()> {
    let openssl = toolchain::file("/usr/bin/openssl", "service")?;
    for (name, signed) in [
        ("ca", None),
        ("rogue-ca", None),
        ("server", Some(("ca", "IP:127.0.0.1"))),
        ("farm", Some(("ca", "DNS:farm.test"))),
        ("unlisted", Some(("ca", "DNS:unlisted.test"))),
        ("forged", Some(("rogue-ca", "DNS:farm.test"))),
    ] {
        let mut line = format!(
            "req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt"
        );
        if let Some((ca, names)) = signed {
            line += &format!(" -CA {ca}.crt -CAkey {ca}.key -addext subjectAltName={names}");
            line += " -addext basicConstraints=critical,CA:FALSE";
        }
        sandbox.command(&openssl).args(line.split(' ')).succeed();
    }
    Some(())
}

/// Makes `command` trust the authority `ca`, and show the token or certificate in `file`.
fn showing(mut command: Command, url: &str, ca: &str, file: &str) -> Command {
    command.env("JITCACHE_ENDPOINT", url).env("JITCACHE_CA_FILE", format!("{ca}.crt"));
    match file.split_once('.') {
        Some((_, "token")) => command.env("JITCACHE_TOKEN_FILE", file),
        Some((name, _)) => {
            command.env("JITCACHE_CERT_FILE", file).env("JITCACHE_KEY_FILE", format!("{name}.key"))
        }
        None => &mut command,
    };
    command
}

/// An authority to trust and a file to show, with part of the error that they must cause.
const REFUSED: [(&str, &str, &str); 5] = [
    ("ca", "", "missing or unknown"),
    ("ca", "wrong.token", "missing or unknown"),
    ("ca", "unlisted.crt", "missing or unknown"),
    ("ca", "forged.crt", ""),
    ("rogue-ca", "pull.token", "certificate"),
];

#[tokio::test]
async fn each_right_allows_only_its_own_calls() {
    let sandbox = Sandbox::new();
    let (daemon, url) = listen(&sandbox, "http", "");
    let (ok, denied) = (Code::Ok, Code::PermissionDenied);
    for (token, expected) in [
        (None, [Code::Unauthenticated; 5]),
        (Some("wrong-secret"), [Code::Unauthenticated; 5]),
        (Some("reader-secret"), [ok, ok, denied, denied, denied]),
        (Some("writer-secret"), [denied, denied, ok, ok, denied]),
        (Some("release-secret"), [ok, ok, ok, ok, denied]),
        (Some("operator-secret"), [denied, ok, denied, ok, ok]),
    ] {
        let client = Client::tcp(&url, token);
        HealthClient::new(client.channel.clone())
            .check(HealthCheckRequest::default())
            .await
            .unwrap();
        let codes = [
            code(client.try_read("a").await),
            code(client.try_stats().await),
            code(client.try_put("a", &"x".into()).await),
            code(client.clear().await),
            code(client.admin().stop(StopRequest {}).await),
        ];
        assert_eq!(codes, expected, "{token:?}");
    }
    assert!(!daemon.log().contains("-secret"));
}

#[tokio::test]
async fn a_job_reads_what_is_published_and_writes_only_its_own() {
    let sandbox = Sandbox::new();
    let (_daemon, url) = listen(&sandbox, "http", "");
    let [pull, other, reader, release] = ["pull", "other", "reader", "release"]
        .map(|name| Client::tcp(&url, Some(&format!("{name}-secret"))));
    release.put("a", noise(1, LARGE)).await;
    let by_descriptor = GetRequest { accept_descriptor: true, ..request("a") };
    assert!(pull.ask(by_descriptor).await.unwrap().hit().1 == noise(1, LARGE));
    pull.put("a", "tampered").await;
    for client in [&other, &reader, &release, &Client::new(&sandbox)] {
        assert!(client.read("a").await == Some(noise(1, LARGE)));
    }
    assert_eq!(pull.stats().await.namespace, "net:pull");
    assert!(matches!(reader.get("b").await, Got::Miss));
}

#[test]
fn tls_admits_a_known_token_or_certificate_and_nothing_else() {
    let sandbox = Sandbox::new();
    need!(make_certificates(&sandbox));
    sandbox.write("work/wrong.token", "wrong-secret");
    let (daemon, url) = listen(&sandbox, "https", TLS);
    let stats = |ca, file| showing(sandbox.jitcache(&["stats", "--json"]), &url, ca, file).finish();
    for (file, namespace) in [("pull.token", "net:pull"), ("farm.crt", "net:farm")] {
        assert_eq!(stats("ca", file).success().json()["namespace"], namespace);
    }
    for (ca, file, cause) in REFUSED {
        let output = stats(ca, file);
        assert!(!output.status.success() && output.stderr.contains(cause), "{ca} {file}: {output}");
    }
    let clear = showing(sandbox.jitcache(&["clear"]), &url, "ca", "reader.token").finish();
    assert!(clear.stderr.contains("right to write"), "{clear}");
    assert!(!daemon.log().contains("-secret"));
}

#[test]
fn a_real_program_hits_over_tls_and_still_builds_when_refused() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    need!(make_certificates(&rig));
    rig.write("work/wrong.token", "wrong-secret");
    rig.daemon.terminate();
    let url;
    (rig.daemon, url) = listen(&rig, "https", TLS);
    let run = |ca, file| {
        let mut command = showing(rig.cached(runtime.program("compute")), &url, ca, file);
        command.arg(kernel("6 * 7"));
        command
    };
    assert_eq!(rig.miss(&mut run("ca", "reader.token")), "42");
    assert_eq!(rig.daemon.stats().entries, 0);
    for file in ["farm.crt", "release.token"] {
        assert_eq!(rig.miss(&mut run("ca", file)), "42");
        assert_eq!(rig.hit(&mut run("ca", file)), "42");
    }
    assert_eq!(rig.hit(&mut run("ca", "reader.token")), "42");
    for (ca, file, _) in REFUSED {
        assert_eq!(rig.miss(&mut run(ca, file)), "42", "{ca} {file}");
    }
}

#[test]
fn an_unsafe_or_useless_listener_is_refused_before_anything_is_made() {
    let sandbox = Sandbox::new();
    let config = write_config(&sandbox, "");
    sandbox.write("work/typo.toml", "shared = true\r\nmax_size = '1GiB'\r\n");
    for (flags, cause) in [
        (&["--config", &config, "--listen", "http://0.0.0.0:0"][..], "--allow-plain-tcp"),
        (&["--listen", "unix:s", "--metrics", "0.0.0.0:0"], "--allow-plain-tcp"),
        (&["--config", &config, "--listen", "https://127.0.0.1:0"], "[tls]"),
        (&["--listen", "http://127.0.0.1:0"], "[[credential]]"),
        (&["--config", "typo.toml"], "typo.toml, line 2: unknown field `max_size`"),
        (&[], "--listen"),
    ] {
        let (code, message) = refusal(&sandbox, "store", flags);
        assert!(code == 1 && message.contains(cause), "{flags:?}: {message}");
    }
    assert!(!sandbox.store().exists());
}

#[test]
fn a_program_waits_for_a_daemon_that_is_slow_to_learn_who_it_is() {
    let sandbox = Sandbox::new();
    need!(make_certificates(&sandbox));
    let (_daemon, url) = listen(&sandbox, "https", TLS);
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let slow = format!("https://{}", relay.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in relay.incoming().flatten() {
            let mut daemon = TcpStream::connect(url.trim_start_matches("https://")).unwrap();
            let (mut from, mut to) = (daemon.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            // The daemon answers the client's first message at once, and its second late.
            let mut first = [0; 16384];
            let size = client.read(&mut first).unwrap();
            daemon.write_all(&first[..size]).unwrap();
            thread::spawn(move || {
                client.peek(&mut first)?;
                thread::sleep(Duration::from_millis(1300));
                io::copy(&mut client, &mut daemon)
            });
        }
    });
    let builds = [(); 2].map(|()| {
        let mut command = sandbox.command(job::program());
        command.arg(product::shim()).arg("a:0:1:1");
        showing(command, &slow, "ca", "pull.token").succeed().stdout.lines().count()
    });
    assert_eq!(builds, [1, 0]);
}
