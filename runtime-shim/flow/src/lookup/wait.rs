//! The time for which one build holds its caller up: from the lookup to the load, or to the end of
//! the real build.

use std::{
    process,
    time::{Duration, Instant, SystemTime},
};

use jitcache_proto::limits::{MAX_LABEL, clip};

use super::{
    Request,
    events::{self, Event, Outcome, PROGRESS, Place, Progress},
};
use crate::Bypass;

pub(crate) struct Wait {
    backend: String,
    place: Place,
    start: Instant,
    /// A ticket without a lease may stay open while its program runs.
    shows_progress: bool,
}

impl Wait {
    pub fn begin(request: &Request, program: &str) -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let place = Place {
            name: clip(&request.name, MAX_LABEL).to_owned(),
            program: program.to_owned(),
            process: process::id(),
            thread: request
                .thread
                .unwrap_or_else(|| rustix::thread::gettid().as_raw_pid().cast_unsigned()),
            start_micros: since_1970.as_micros() as u64,
            ahead: request.ahead,
            ..Place::default()
        };
        let wait = Self {
            backend: request.backend.clone(),
            place,
            start: Instant::now(),
            shows_progress: request.lease,
        };
        wait.report_progress(false);
        wait
    }

    pub fn backend(&self) -> &str {
        &self.backend
    }

    pub fn name(&self) -> &str {
        &self.place.name
    }

    /// The daemon has said whether it has the build.
    pub fn answered(&mut self, download_time: Duration) {
        self.place.lookup_micros = self.start.elapsed().as_micros() as u64;
        self.place.download_micros += download_time.as_micros() as u64;
    }

    /// The time since that answer.
    pub fn build_time(&self) -> Duration {
        self.start.elapsed().saturating_sub(Duration::from_micros(self.place.lookup_micros))
    }

    /// It ends now.
    pub fn event(&self, outcome: Outcome) -> Event {
        let end_micros = self.place.start_micros + self.start.elapsed().as_micros() as u64;
        Event::new(outcome, &self.backend, Place { end_micros, ..self.place.clone() })
    }

    pub fn announce_bypass(&self, bypass: &Bypass, build_time: Duration) {
        let event = Event {
            reason: Some(bypass.reason().to_owned()),
            detail: bypass.detail().to_owned(),
            build_micros: build_time.as_micros() as u64,
            ..self.event(Outcome::Bypass)
        };
        event.publish(bypass);
    }

    fn report_progress(&self, is_over: bool) {
        let progress =
            || Progress { backend: self.backend.clone(), place: self.place.clone(), is_over };
        if self.shows_progress {
            events::append(PROGRESS, progress);
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if self.place.process == process::id() {
            self.report_progress(true);
        }
    }
}
