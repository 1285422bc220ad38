//! `jitcache show`

use std::process::ExitCode;

use jitcache_proto::v1::{self, Listing, dependency::State};
use serde::Serialize;

use crate::{
    daemon,
    entries::{self, Overview, Prefix},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// A key, or enough of its first digits
    key: Prefix,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    overview: Overview,
    digest: String,
    fields: Vec<Field>,
    parts: Vec<Part>,
    dependencies: Vec<Dependency>,
}

#[derive(Serialize)]
struct Field {
    name: String,
    digest: String,
    summary: String,
}

#[derive(Serialize)]
struct Part {
    name: String,
    bytes: u64,
}

#[derive(Serialize)]
struct Dependency {
    root: String,
    path: String,
    state: &'static str,
    digest: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let listings = args.key.resolve(&mut daemon::connect()?)?;
    let entries: Vec<_> = listings.into_iter().map(details).collect();
    args.format.print(&entries, |entries| {
        let blocks: Vec<_> = entries.iter().map(rows).collect();
        output::table(blocks.join(&[String::new(), String::new()]))
    })
}

fn details(listing: Listing) -> Details {
    let overview = Overview::from(&listing);
    let entry = listing.entry.unwrap_or_default();
    let field =
        |v1::Field { name, digest, summary }| Field { name, digest: hex::encode(digest), summary };
    Details {
        overview,
        digest: hex::encode(entry.digest),
        fields: entry.description.unwrap_or_default().fields.into_iter().map(field).collect(),
        parts: entry
            .parts
            .into_iter()
            .map(|part| Part { name: part.name, bytes: part.size })
            .collect(),
        dependencies: unpacked(entry.dependencies).into_iter().map(dependency).collect(),
    }
}

fn unpacked(list: Vec<v1::Dependency>) -> Vec<v1::Dependency> {
    list.first().and_then(jitcache_flow::dependencies::unpack).unwrap_or(list)
}

fn dependency(dependency: v1::Dependency) -> Dependency {
    Dependency {
        state: match dependency.state() {
            State::Content => "read",
            State::Absent => "absent",
            State::Directory => "folder",
            State::File => "present",
            State::SameRoot => "same-root",
            State::Link => "link",
            State::Resolved => "resolved",
            State::Listing => "listing",
            State::Variable => "variable",
            State::SameFiles => "same-files",
            State::Search => "search",
            State::SameTime => "same-time",
            State::Packed => "packed",
            State::Unspecified => "unknown",
        },
        path: String::from_utf8_lossy(&dependency.path).into(),
        digest: hex::encode(dependency.digest),
        root: dependency.root,
    }
}

fn rows(
    Details { overview: entry, fields, parts, dependencies, .. }: &Details,
) -> Vec<[String; 2]> {
    let mut rows = Vec::new();
    let mut add = |label: &str, lines: Vec<String>| rows.extend(output::labelled(label, lines));
    for (label, value) in [
        ("key", entry.key.clone()),
        ("kind", entry.kind.into()),
        ("namespace", entry.namespace.clone()),
        ("program", entry.program.clone()),
        ("format", entry.format.clone()),
        ("size", output::size(entry.bytes)),
        ("build time", output::micros(entry.build_micros)),
        ("hits", entry.hits.to_string()),
        ("created", entries::time(entry.created)),
        ("last used", entries::time(entry.last_used)),
    ] {
        add(label, vec![value]);
    }
    for field in fields {
        add(&field.name, field.summary.lines().map(String::from).collect());
    }
    add(
        "parts",
        parts.iter().map(|part| format!("{}, {}", part.name, output::size(part.bytes))).collect(),
    );
    let file = |Dependency { root, path, state, .. }: &Dependency| match root.as_str() {
        "" => format!("{state:7} {path}"),
        _ => format!("{state:7} <{root}>/{path}"),
    };
    add("files", dependencies.iter().map(file).collect());
    rows
}
