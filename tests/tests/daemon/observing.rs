//! Explanations and metrics.

use std::fs;

use jitcache_proto::field::{COMPILE_OPTIONS, COMPILER};
use jitcache_proto::v1::{get_request::Mode, *};
use jitcache_tests::{Run, Sandbox, need, product, source, toolchain};

use crate::client::*;
use crate::network::logged_url;

#[tokio::test]
async fn a_miss_is_explained_by_the_nearest_entry_of_the_same_code() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let build = |code, compiler, options| {
        let mut description = description(code);
        description.fields.extend([field(COMPILER, compiler), field(COMPILE_OPTIONS, options)]);
        Some(description)
    };
    for (compiler, options) in [("gpu\ndriver 580.1", "-O2"), ("gpu\ndriver 570.0", "-O0")] {
        let mut header = header("a", b"x");
        entry(&mut header).description = build("a", compiler, options);
        client.send(header, chunks(&"x".into())).await.unwrap();
    }
    for (description, expected) in [
        (
            build("a", "gpu\ndriver 590.2", "-O2"),
            ["changed", COMPILER, "driver 580.1 → driver 590.2"],
        ),
        (build("a", "gpu\ndriver 570.0", "-O0\n-g"), ["changed", COMPILE_OPTIONS, "(none) → -g"]),
        (
            build("b", "gpu\ndriver 580.1", "-O2"),
            ["new-code", "", "this code has not been built before"],
        ),
    ] {
        client
            .ask(GetRequest { description, mode: Mode::ReadOnly.into(), ..request("") })
            .await
            .unwrap();
        let why = client.explanations().await.remove(0);
        assert_eq!([why.cause, why.field, why.detail], expected);
        assert_eq!([why.program, why.backend], ["app", "test/build"]);
    }
}

#[tokio::test]
async fn metrics_count_what_happened_and_feed_every_panel_of_the_dashboard() {
    let python = need!(toolchain::part("service")).join("bin/python");
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon_with(&["--metrics", "127.0.0.1:0", "--max-size", "1MiB"]);
    let url = logged_url(&mut daemon, "http://");
    let scrape =
        || sandbox.command(&python).arg(source("daemon/scrape.py")).arg(&url).succeed().json();
    let client = Client::new(&sandbox);
    client.read("a").await;
    client.put("a", "x").await;
    client.read("a").await;
    let rejected = client.get("a").await.hit().0.digest;
    for reason in ["time-macro", "\"} 1\nforged"] {
        let bypass = Some(Bypass { reason: reason.into(), detail: String::new(), micros: 0 });
        let _ = client
            .cache()
            .report_bypass(ReportBypassRequest { bypass, ..Default::default() })
            .await;
    }
    let samples = scrape();
    for (name, value) in [
        ("hits_total", 2.0),
        ("misses_total", 1.0),
        ("saved_seconds_total", 0.002),
        ("bypasses_total time-macro", 1.0),
        ("entries", 1.0),
        ("store_limit_bytes", 1048576.0),
    ] {
        assert_eq!(samples[format!("jitcache_{name}")].as_f64(), Some(value), "{name}: {samples}");
    }
    assert!(!samples.to_string().contains("forged"));
    client.ask(GetRequest { rejected, ..request("a") }).await.unwrap();
    assert_eq!(scrape()["jitcache_hits_total"], 2.0, "a counter must never fall");

    let dashboard =
        fs::read_to_string(product::checkout().join("deploy/grafana-dashboard.json")).unwrap();
    serde_json::from_str::<serde_json::Value>(&dashboard).unwrap();
    let words = dashboard.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let mut shown = Vec::from_iter(words.filter(|word| word.starts_with("jitcache_")));
    shown.sort();
    shown.dedup();
    let served = samples.as_object().unwrap().keys().map(|name| name.split(' ').next().unwrap());
    let mut served = Vec::from_iter(served);
    served.sort();
    assert_eq!(shown, served);
}
