//! Who gained what, and when: counts for each day, namespace, program and backend.

use std::collections::{BTreeMap, HashMap};

use jitcache_proto::v1::{UsageRequest, UsageRow, usage_request::Grouping};

use super::error::{Error, Result};
use crate::{
    clock::now_seconds,
    namespace::{Caller, Namespace},
    store::{Cell, Day, Store},
};

const DAY: u64 = 24 * 3600;
const DAYS_KEPT: u32 = 400;
/// Pairs of a program and a backend, for one namespace and day. Further ones count as "other".
const MAX_CELLS: usize = 32;
/// They fit in one message.
const MAX_ROWS: usize = 10_000;

/// Changes that the store has not been told of. A count falls when something is taken back.
#[derive(Default)]
pub(super) struct Usage(HashMap<Namespace, Day>);

impl Usage {
    pub fn of(&mut self, namespace: &Namespace, program: &str, backend: &str) -> &mut Cell {
        cell(self.0.entry(namespace.clone()).or_default(), program, backend)
    }

    /// Adds these changes to today's rows. It blocks, and only one thread may do it at a time.
    pub fn save(self, store: &Store) -> Result<()> {
        let today = (now_seconds() / DAY) as u32;
        for (namespace, changes) in self.0 {
            let mut day = store.day(today, &namespace)?;
            if day.cells.is_empty() {
                store.forget_days_before(today.saturating_sub(DAYS_KEPT))?;
            }
            changes.cells.iter().for_each(|it| cell(&mut day, &it.program, &it.backend).add(it));
            store.save_day(today, &namespace, &day)?;
        }
        Ok(())
    }
}

fn cell<'a>(Day { cells }: &'a mut Day, program: &str, backend: &str) -> &'a mut Cell {
    let find = |names| cells.iter().position(|it| (&*it.program, &*it.backend) == names);
    let is_full = cells.len() >= MAX_CELLS && find((program, backend)).is_none();
    let (program, backend) = if is_full { ("other", "other") } else { (program, backend) };
    let index = find((program, backend)).unwrap_or_else(|| {
        cells.push(Cell { program: program.into(), backend: backend.into(), ..Cell::default() });
        cells.len() - 1
    });
    &mut cells[index]
}

impl Cell {
    pub fn count_hit(&mut self, saved_micros: u64) {
        self.hits += 1;
        self.saved_micros = self.saved_micros.saturating_add_unsigned(saved_micros);
    }

    pub fn take_hit_back(&mut self, saved_micros: u64) {
        self.hits -= 1;
        self.saved_micros = self.saved_micros.saturating_sub_unsigned(saved_micros);
    }

    fn add(&mut self, other: &Self) {
        self.hits += other.hits;
        self.misses += other.misses;
        self.bypasses += other.bypasses;
        self.saved_micros = self.saved_micros.saturating_add(other.saved_micros);
    }
}

/// It blocks.
pub(super) fn report(
    store: &Store,
    caller: &Caller,
    request: UsageRequest,
) -> Result<Vec<UsageRow>> {
    let by = Grouping::try_from(request.by).map_err(|_| Error::Malformed("unknown grouping"))?;

    let first = u32::try_from(request.since / DAY).unwrap_or(u32::MAX);
    let (mut named, mut daily) = (HashMap::<String, Cell>::new(), BTreeMap::<u32, Cell>::new());
    store.each_day(
        first,
        |name| caller.oversees(name),
        |number, namespace, day| {
            for cell in &day.cells {
                let name = match by {
                    Grouping::Namespace => namespace.as_str(),
                    Grouping::Program => &cell.program,
                    Grouping::Backend => &cell.backend,
                    Grouping::Day => {
                        daily.entry(number).or_default().add(cell);
                        continue;
                    }
                };
                match named.get_mut(name) {
                    Some(sum) => sum.add(cell),
                    None => drop(named.insert(name.into(), cell.clone())),
                }
            }
        },
    )?;
    let mut sums = Vec::from_iter(named);
    sums.sort_by(|a, b| b.1.saved_micros.cmp(&a.1.saved_micros).then_with(|| a.0.cmp(&b.0)));
    sums.truncate(MAX_ROWS);
    sums.extend(daily.into_iter().map(|(number, sum)| {
        let start = std::time::UNIX_EPOCH + std::time::Duration::from_secs(DAY * u64::from(number));
        (humantime::format_rfc3339(start).to_string()[..10].to_owned(), sum)
    }));
    let count = |count: i64| count.max(0).cast_unsigned();
    let rows = sums.into_iter().map(|(name, sum)| UsageRow {
        name,
        hits: count(sum.hits),
        misses: count(sum.misses),
        bypasses: count(sum.bypasses),
        saved_micros: count(sum.saved_micros),
    });
    Ok(rows.collect())
}
