//! The manual's links lead somewhere, and its examples run as they are written.
//!
//! `site.md` and `kubernetes.md` need machines of their own, and so does Slurm.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use jitcache_tests::images::sycl_app;
use jitcache_tests::opencl::Runtime;
use jitcache_tests::{
    Run, Sandbox, files_under, manual, need, nvcc, personal, product, source, toolchain,
};

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    text.lines().filter(|line| line.starts_with('#')).any(|line| {
        let words = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && it != '-', "") == anchor
    })
}

#[test]
fn every_link_resolves() {
    let top =
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|it| product::checkout().join(it));
    let pages = files_under(&product::checkout().join("docs")).into_iter().chain(top);
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages.filter(|it| it.extension() == Some("md".as_ref())) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|it| !it.starts_with("https://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !file.exists() || !(anchor.is_empty() || has_heading(&file, anchor)) {
                broken.push(format!("{}: {target}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 50 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_helm_chart_and_the_changelog_have_the_products_version() {
    let (version, read) = (env!("CARGO_PKG_VERSION"), |it| manual::read(&format!("../{it}")));
    let chart = read("deploy/helm/jitcache/Chart.yaml");
    assert!(chart.contains(&format!("\nversion: {version}\nappVersion: {version}\n")));
    assert!(read("CHANGELOG.md").contains(&format!("\n## {version}\n")));
}

/// A line of output without what varies. Of a summary, that leaves its counts.
fn steady(line: &str) -> Vec<&str> {
    line.split(';').next().unwrap().split_whitespace().collect()
}

/// Runs a page's blocks, each in a shell of its own. What a `console` block shows must be printed.
fn follow(sandbox: &Sandbox, page: &str) {
    for (name, block) in manual::blocks_in_order(page) {
        if block.starts_with("# Needs ") {
            continue;
        }
        let is_command = |line: &&str| !block.starts_with("$ ") || line.starts_with("$ ");
        let (commands, shown): (Vec<_>, Vec<_>) = block.lines().partition(is_command);
        let script =
            Vec::from_iter(commands.iter().map(|it| it.trim_start_matches("$ "))).join("\n");
        let scratch = format!("file://{}", sandbox.path("scratch").display());
        let script = format!("exec 2>&1; srun() {{ \"$@\"; }}\n{script}")
            .replace("file:///scratch", &scratch);
        let printed = sandbox.command("bash").args(["-ec", &script]).succeed().stdout;
        let mut lines = printed.lines().map(steady);
        for line in shown {
            assert!(
                lines.any(|it| it == steady(line)),
                "{page}, {name}: no {line:?} in\n{printed}"
            );
        }
    }
}

/// With `./app` for this runtime, and `folders` on `PATH`.
fn machine(runtime: &Runtime, folders: &[&Path]) -> Option<Sandbox> {
    let mut sandbox = personal::sandbox()?;
    let folders = String::from_iter(folders.iter().map(|it| format!("{}:", it.display())));
    let path = format!("{}:{folders}/usr/bin:/bin", product::jitcache().parent()?.display());
    sandbox.set("PATH", path).set("OCL_ICD_VENDORS", &runtime.driver).set("USER", "me");
    let examples = product::checkout().join("examples");
    let app = runtime.workload(examples.join("tune.c")).arg("-lOpenCL").build();
    symlink(app, sandbox.path("work/app")).unwrap();
    symlink(examples.join("tune.cl"), sandbox.path("work/tune.cl")).unwrap();
    Some(sandbox)
}

#[test]
#[ignore = "long suite"]
fn the_examples_in_python_run() {
    let python = need!(toolchain::part("frameworks")).join("bin");
    let mut sandbox = need!(machine(&need!(Runtime::intel()), &[&python]));
    let page = manual::read("start.md");
    let program = page.split("```python\n").nth(1).and_then(|it| it.split("```").next()).unwrap();
    _ = ["work/train.py", "work/warm_up.py"].map(|it| sandbox.write(it, program));
    sandbox.set("JAX_PLATFORMS", "cpu");
    for page in ["start.md", "python.md", "inference.md", "troubleshooting.md"] {
        follow(&sandbox, page);
    }
}

#[test]
fn the_examples_in_opencl_and_sycl_run() {
    let mut sandbox = need!(machine(&need!(Runtime::intel()), &[]));
    symlink(need!(sycl_app(&[], &[])), sandbox.path("work/sycl-app")).unwrap();
    follow(&sandbox, "native.md");
    follow(&sandbox, "bundles.md");
    let remote = format!("file://{}", sandbox.path("scratch/me/jitcache").display());
    fs::create_dir_all(sandbox.path("scratch/me")).unwrap();
    follow(sandbox.set("JITCACHE_REMOTE", remote), "cluster.md");
}

#[test]
#[ignore = "long suite"]
fn the_examples_of_builds_run() {
    let (nvcc, cmake) = (need!(nvcc::newest()), need!(nvcc::tool("cmake")));
    let mut sandbox = need!(machine(&need!(Runtime::intel()), &[cmake.parent().unwrap()]));
    // These packages have lib/, where nvcc's profile says lib64/.
    sandbox.set("CUDACXX", &nvcc).set("LIBRARY_PATH", nvcc.ancestors().nth(2).unwrap().join("lib"));
    let configure = r#"for it in first second; do cp -R "$0" $it; cmake -S $it -B $it/build; done"#;
    sandbox
        .set("CUDAARCHS", "80")
        .command("sh")
        .args(["-ec", configure])
        .arg(source("cuda/project"))
        .succeed();
    follow(&sandbox, "builds.md");
}
