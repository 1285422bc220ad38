//! A run's builds in Chrome's trace-event format, which Perfetto opens.

use std::collections::BTreeMap;

use jitcache_flow::events::{Event, Outcome};
use serde_json::{Value, json};

use crate::summary::Summary;

/// A thread's rows. Each has the ends of the builds that are open in it, the innermost last.
type Rows = Vec<(u64, Vec<u64>)>;

pub fn of(summary: &Summary) -> Value {
    let mut events = Vec::from_iter(&summary.events);
    events.sort_by_key(|it| (it.place.start_micros, !it.place.end_micros));
    let origin = events.first().map_or(0, |it| it.place.start_micros);
    let (mut threads, mut count) = (BTreeMap::<_, Rows>::new(), 0);
    let mut trace = Vec::new();
    for event in events {
        let (place, process) = (&event.place, event.place.process);
        let rows = threads.entry((process, place.thread, place.ahead)).or_default();
        let at = rows.iter_mut().position(|row| fits(event, &mut row.1)).unwrap_or_else(|| {
            count += 1;
            let name = if place.ahead { "compiled ahead".into() } else { format!("thread {}", place.thread) };
            for (kind, name) in [("process_name", &place.program), ("thread_name", &name)] {
                trace.push(json!({"ph": "M", "name": kind, "pid": process, "tid": ROW_IDS + count, "args": {"name": name}}));
            }
            rows.push((ROW_IDS + count, Vec::new()));
            rows.len() - 1
        });
        rows[at].1.push(place.end_micros);
        let is_built = event.outcome != Outcome::Hit || event.audit.is_some();
        trace.push(json!({
            "ph": "X",
            "name": if place.name.is_empty() { &event.backend } else { &place.name },
            "cat": event.outcome.name(),
            "pid": process,
            "tid": rows[at].0,
            "ts": place.start_micros - origin,
            "dur": place.end_micros.saturating_sub(place.start_micros),
            "args": {
                "backend": event.backend,
                "outcome": event.outcome.name(),
                "why": summary.why(event),
                "key": event.key,
                "compile_micros": if is_built { event.build_micros } else { 0 },
                "wait_micros": place.lookup_micros.saturating_sub(place.download_micros),
                "download_micros": place.download_micros,
                "saved_micros": event.saved_micros,
            },
        }));
    }
    json!({"traceEvents": trace, "displayTimeUnit": "ms"})
}

/// Above every process id, since a viewer takes a row with such an id for that process's.
const ROW_IDS: u64 = 1 << 22;

/// A viewer drops a build that overlaps another in its row without lying within it.
fn fits(event: &Event, open: &mut Vec<u64>) -> bool {
    while open.pop_if(|end| *end <= event.place.start_micros).is_some() {}
    open.last().is_none_or(|&end| !event.place.ahead && event.place.end_micros <= end)
}
