//! The get-or-build flow: a lookup and its ticket around one call.

use std::time::Instant;

use jitcache_client::Artifact;

use crate::{
    Bypass, Cache, Description, Lookup, Observations, Receipt, Request, Ticket, Verdict,
    files::{self, Sources, Trace},
    recipe::Recipe,
};

/// One build, as its backend sees it. Every method runs on the caller's thread.
pub trait Build {
    /// What the caller gets, from a build and from a load alike.
    type Output;
    /// How the driver reports a failed build.
    type Error;

    /// The API and the step, such as `opencl/link`.
    fn backend(&self) -> &str;

    /// Everything that changes the output, or why that cannot be established.
    fn describe(&self) -> Result<Description, Bypass>;

    /// For a compiler with a preprocessor: the text that it is given.
    fn sources(&self) -> Option<Sources<'_>> {
        None
    }

    /// The real build. It is called once at most.
    fn build(&mut self) -> Result<Self::Output, Self::Error>;

    /// Takes the binary from a real build.
    fn capture(&mut self, output: &Self::Output) -> Result<Artifact, Bypass>;

    /// Loads a cached binary, or returns `None` if the driver rejects it. A rejected one is replaced.
    fn load(&mut self, artifact: &Artifact) -> Option<Self::Output>;

    /// Compares a hit with what [`Self::capture`] gave, for `jitcache run --audit`.
    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::unless_equal(cached, fresh)
    }

    /// How to repeat this build, for `jitcache run --record`.
    fn recipe(&self) -> Option<Recipe> {
        None
    }
}

/// How a build ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Built<T, E> {
    pub result: Result<T, E>,
    /// Whether the result was loaded instead of built.
    pub hit: bool,
    /// `None` for a build that failed or was bypassed: nothing made from it can be cached.
    pub receipt: Option<Receipt>,
}

impl Cache {
    /// Loads `build`'s result from the cache, waiting if somebody else is building it. Otherwise
    /// runs the build and stores its result. Any failure of the cache ends in an ordinary build.
    pub fn get_or_build<B: Build>(&self, build: &mut B) -> Built<B::Output, B::Error> {
        let mut lookup = self.look_up_build(Request::new(build.backend()), build);
        let built = loop {
            match lookup {
                Lookup::Ticket(ticket) => break ticket.run(build),
                Lookup::Hit(hit) => match build.load(hit.artifact()) {
                    Some(output) => {
                        break Built { result: Ok(output), hit: true, receipt: Some(hit.accept()) };
                    }
                    None => lookup = hit.refuse(),
                },
            }
        };
        if let Some(receipt) = &built.receipt {
            self.record(receipt, || build.recipe());
        }
        built
    }

    /// The first half of [`Self::get_or_build`]. [`Ticket::run`] is the second.
    pub fn look_up_build(&self, request: Request, build: &impl Build) -> Lookup<'_> {
        self.look_up_with(request, build.sources(), || build.describe())
    }
}

impl Ticket<'_> {
    /// Runs `build`, observes it, and stores its result.
    pub fn run<B: Build>(self, build: &mut B) -> Built<B::Output, B::Error> {
        Self::run_together(vec![(self, build)]).pop().expect("a result for each ticket")
    }

    /// As [`Self::run`], where one real build serves several keys. All the `build` calls are
    /// observed as one.
    pub fn run_together<B: Build>(
        mut each: Vec<(Self, &mut B)>,
    ) -> Vec<Built<B::Output, B::Error>> {
        let trace = each.iter().find_map(|(ticket, build)| {
            Trace::new(ticket.checker()?.compiler.clone(), build.sources())
        });
        // An observed build goes past the driver's own cache, which only a stored one is worth.
        let is_unseen = trace.is_some() && !each.iter().any(|it| it.0.wants_artifact());
        let mut build_all = || {
            let start = Instant::now();
            (each.iter_mut().map(|it| it.1.build()).collect::<Vec<_>>(), start.elapsed())
        };
        let ((results, time), seen) = match trace.filter(|_| !is_unseen) {
            Some(trace) => files::watch(trace, build_all),
            None => (build_all(), Observations::new()),
        };
        let finish = |((mut ticket, build), result): ((Self, &mut B), Result<_, _>)| {
            ticket.set_build_time(time);
            let receipt = match &result {
                Ok(output) => ticket.capture(build, output, &seen).filter(|_| !is_unseen),
                Err(_) => {
                    ticket.fail();
                    None
                }
            };
            Built { result, hit: false, receipt }
        };
        each.into_iter().zip(results).map(finish).collect()
    }

    fn capture<B: Build>(
        self,
        build: &mut B,
        output: &B::Output,
        seen: &Observations,
    ) -> Option<Receipt> {
        let checker = self.checker()?;
        let captured = seen.confirm().and_then(|()| {
            let artifact = self.wants_artifact().then(|| build.capture(output)).transpose()?;
            let listed =
                checker.list(seen, &build.sources().unwrap_or_default(), artifact.as_ref())?;
            Ok((artifact, listed))
        });
        self.finish(captured, |cached, fresh| build.judge(cached, fresh))
    }
}
