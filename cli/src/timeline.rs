//! Where a run's time went, by the wall clock.

use std::collections::{HashMap, HashSet};

use jitcache_flow::events::{Event, Outcome, Place};

/// Its start and its end, in microseconds.
type Interval = (u64, u64);

fn interval(place: &Place) -> Interval {
    (place.start_micros, place.end_micros.max(place.start_micros))
}

/// The time in which at least one of them lasts.
fn covered(intervals: impl IntoIterator<Item = Interval>) -> u64 {
    let mut intervals = Vec::from_iter(intervals);
    intervals.sort_unstable();
    let add = |(sum, reached): (u64, u64), (start, end): Interval| {
        (sum + end.saturating_sub(start.max(reached)), reached.max(end))
    };
    intervals.into_iter().fold((0, 0), add).0
}

pub fn waited(events: &[Event]) -> u64 {
    covered(events.iter().map(|it| interval(&it.place)))
}

/// How much longer the run would have waited with no cache. This is an estimate: it takes the hits'
/// real builds to last, and to overlap, as they did when they were made.
pub fn spared(events: &[Event]) -> u64 {
    let built = events.iter().filter(|it| it.outcome == Outcome::Miss);
    let mut counted: HashSet<_> = built.map(|it| &it.key).collect();
    let (mut spans, mut in_turn, mut spent) = (Vec::new(), 0u64, Vec::new());
    for event in events {
        match event.original {
            Some(original) if counted.insert(&event.key) => {
                match original.end_micros.checked_sub(original.span_micros) {
                    Some(start) => spans.push((start, original.end_micros)),
                    None => in_turn = in_turn.saturating_add(original.span_micros),
                }
                in_turn = in_turn.saturating_add(original.ahead_micros);
            }
            None if event.place.ahead => in_turn = in_turn.saturating_add(event.build_micros),
            _ => continue,
        }
        spent.push(interval(&event.place));
    }
    covered(spans).saturating_add(in_turn).saturating_sub(covered(spent))
}

/// Each event's time, less that of the builds that its thread waited for meanwhile.
pub fn own_times(events: &[Event]) -> Vec<u64> {
    let mut order = Vec::from_iter(0..events.len());
    order.sort_by_key(|&at| (events[at].place.start_micros, !events[at].place.end_micros));
    let mut inner = vec![Vec::new(); events.len()];
    let mut open: HashMap<_, Vec<usize>> = HashMap::new();
    for at in order {
        let place = &events[at].place;
        let stack = open.entry((place.process, place.thread)).or_default();
        while stack.pop_if(|outer| events[*outer].place.end_micros < place.end_micros).is_some() {}
        if let Some(&outer) = stack.last() {
            inner[outer].push(interval(place));
        }
        if !place.ahead {
            stack.push(at);
        }
    }
    let own = |(event, inner): (&Event, Vec<Interval>)| {
        covered([interval(&event.place)]) - covered(inner)
    };
    events.iter().zip(inner).map(own).collect()
}

#[cfg(test)]
mod tests {
    use jitcache_flow::events::Original;

    use super::*;

    fn event(outcome: Outcome, key: &str, (start_micros, end_micros): Interval) -> Event {
        let place = Place { start_micros, end_micros, ..Place::default() };
        let mut event = Event::new(outcome, "", place);
        (event.key, event.build_micros) = (key.into(), end_micros - start_micros);
        event
    }

    fn hit(key: &str, now: Interval, (start, end_micros): Interval) -> Event {
        let mut event = event(Outcome::Hit, key, now);
        event.original =
            Some(Original { end_micros, span_micros: end_micros - start, ahead_micros: 0 });
        event
    }

    fn ahead(key: &str, now: Interval) -> Event {
        let mut event = event(Outcome::Miss, key, now);
        event.place.ahead = true;
        event
    }

    #[test]
    fn builds_that_overlap_nest_or_repeat_count_once() {
        let (now, later) = ((1000, 1001), (1001, 1002));
        for (events, expected) in [
            (vec![hit("a", now, (0, 50)), hit("b", later, (60, 90))], [2, 78]),
            (vec![hit("a", now, (0, 50)), hit("b", now, (10, 60))], [1, 59]),
            (vec![hit("a", now, (0, 50)), hit("b", later, (10, 20))], [2, 48]),
            (vec![hit("a", now, (0, 50)), hit("a", later, (0, 50))], [2, 49]),
            (vec![event(Outcome::Miss, "a", (0, 50)), hit("a", (5, 51), (0, 50))], [51, 0]),
            (vec![hit("built by another run meanwhile", (0, 51), (0, 50))], [51, 0]),
            (vec![ahead("a", (0, 50)), ahead("b", (0, 40))], [50, 40]),
            (vec![event(Outcome::Bypass, "", (0, 7))], [7, 0]),
        ] {
            assert_eq!([waited(&events), spared(&events)], expected, "{events:?}");
        }
    }

    #[test]
    fn a_build_does_not_own_the_time_of_those_within_it() {
        let miss = |interval| event(Outcome::Miss, "", interval);
        let events = [
            miss((10, 20)),
            ahead("", (30, 60)),
            ahead("", (40, 50)),
            miss((0, 100)),
            miss((100, 105)),
        ];
        assert_eq!(own_times(&events), [10, 30, 10, 60, 5]);
    }
}
