//! Each namespace's use of the cache, day by day.

use prost::Message;

use super::{Result, Store, index::Batch, rows};
use crate::namespace::Namespace;

const PAGE: usize = 4096;

/// One namespace's use on one day.
#[derive(Clone, PartialEq, Message)]
pub struct Day {
    #[prost(message, repeated, tag = "1")]
    pub cells: Vec<Cell>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Cell {
    #[prost(string, tag = "1")]
    pub program: String,
    #[prost(string, tag = "2")]
    pub backend: String,
    #[prost(sint64, tag = "3")]
    pub hits: i64,
    #[prost(sint64, tag = "4")]
    pub misses: i64,
    #[prost(sint64, tag = "5")]
    pub bypasses: i64,
    #[prost(sint64, tag = "6")]
    pub saved_micros: i64,
}

/// Days count from 1970.
fn start(day: u32) -> Vec<u8> {
    [rows::DAYS, &day.to_be_bytes()].concat()
}

pub(super) fn parse(row: &[u8]) -> Option<(u32, Namespace)> {
    let day = u32::from_be_bytes(*row.get(1..)?.first_chunk()?);
    Some((day, rows::namespace_of(&row[4..])?))
}

impl Store {
    pub fn day(&self, number: u32, namespace: &Namespace) -> Result<Day> {
        self.decode(self.index.get(&rows::key(&start(number), namespace, &[]))?.unwrap_or_default())
    }

    pub fn save_day(&self, number: u32, namespace: &Namespace, day: &Day) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(rows::key(&start(number), namespace, &[]), day.encode_to_vec());
        self.index.write(batch)
    }

    /// Deletes some of the older rows: more than one new row makes up for.
    pub fn forget_days_before(&self, number: u32) -> Result<()> {
        let (mut batch, end) = (Batch::default(), start(number));
        for [row, _] in self.index.scan(rows::DAYS, &[], 64)?.iter().filter(|it| it[0] < end) {
            batch.delete(row);
        }
        self.index.write(batch)
    }

    /// Visits the days from `first` on, of the namespaces that `covers` picks.
    pub fn each_day(
        &self,
        first: u32,
        covers: impl Fn(&Namespace) -> bool,
        mut visit: impl FnMut(u32, &Namespace, Day),
    ) -> Result<()> {
        let mut from = start(first);
        loop {
            let page = self.index.scan(rows::DAYS, &from, PAGE)?;
            let Some([last, _]) = page.last() else { return Ok(()) };
            from = [last, &[0][..]].concat();
            for [row, value] in page {
                let (number, namespace) = self.sound(parse(&row))?;
                if covers(&namespace) {
                    visit(number, &namespace, self.decode(value)?);
                }
            }
        }
    }
}
