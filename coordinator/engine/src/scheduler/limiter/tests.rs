//! The limiter against pretend providers, on a pretend clock.

use std::time::Duration;

use muster_types::{ids::AttemptId, wire::Unit};

use super::*;

/// Says how long a call must wait, given the starts of those it has accepted and how many are in flight.
type Provider = Box<dyn FnMut(&[Millis], usize, Millis) -> Option<Millis>>;

struct Trial {
    calls: usize,
    slots: usize,
    latency: Millis,
    limits: RateLimits,
    /// Requests in each fixed second, which the headers then announce.
    announces: Option<u64>,
}

const TRIAL: Trial = Trial {
    calls: 1000,
    slots: 100,
    latency: 200,
    limits: RateLimits { requests_per_minute: None, tokens_per_minute: None, concurrency: None },
    announces: None,
};

impl Trial {
    /// The starts of the accepted calls, and how many were refused.
    fn run(&self, mut provider: Provider) -> (Vec<Millis>, usize) {
        let mut limiter = Limiter::default();
        let mut accepted = vec![];
        let mut refused = 0;
        let mut out: Vec<(Millis, Call, CallOutcome, Vec<AnnouncedLimit>)> = vec![];
        let tokens = Tokens { input: 300, output: 100, ..Tokens::default() };
        let answered = CallOutcome::Answered {};
        for now in 1.. {
            for (_, call, outcome, announced_limits) in out.extract_if(.., |(ends_at, ..)| *ends_at <= now) {
                limiter.finish(&call, assumed(&tokens), outcome, &announced_limits, &self.limits, now);
            }
            while accepted.len() < self.calls
                && out.len() < self.slots
                && limiter.opens_at(&tokens, &self.limits, now).is_some_and(|at| at <= now)
            {
                let call = Call {
                    run: "run".parse().unwrap(),
                    generation: Default::default(),
                    attempt: AttemptId::from_index(accepted.len() + refused),
                    number: 0,
                };
                limiter.start(call.clone(), &tokens, &self.limits, now);
                let in_flight = out.iter().filter(|(_, _, outcome, _)| *outcome == answered).count();
                let (time, outcome) = match provider(&accepted, in_flight, now) {
                    Some(wait) => (10, CallOutcome::Throttled { wait: Duration::from_millis(wait) }),
                    None => (self.latency + u64::from(call.attempt.0) * 37 % (self.latency / 4), answered),
                };
                if outcome == answered {
                    accepted.push(now)
                } else {
                    refused += 1
                }
                let allowance = self.announces.map(|limit| AnnouncedLimit {
                    unit: Unit::Requests,
                    limit: Some(limit),
                    remaining: limit - since(&accepted, now / 1000 * 1000) as u64,
                    resets_in: Some(Duration::from_millis((1000 - now % 1000).saturating_sub(time))),
                });
                out.push((now + time, call, outcome, allowance.into_iter().collect()));
            }
            if accepted.len() == self.calls {
                break;
            }
        }
        (accepted, refused)
    }
}

fn since(starts: &[Millis], from: Millis) -> usize {
    starts.len() - starts.partition_point(|at| *at < from)
}

fn fixed_window(limit: usize, period: Millis) -> Provider {
    Box::new(move |accepted, _, now| {
        (since(accepted, now / period * period) >= limit).then_some((period - now % period).next_multiple_of(1000))
    })
}

fn sliding_second(limit: usize, wait: Millis) -> Provider {
    Box::new(move |accepted, _, now| (since(accepted, now.saturating_sub(999)) >= limit).then_some(wait))
}

fn bucket(rate: f64, size: f64, wait: Millis) -> Provider {
    let mut level = size;
    let mut filled = 0;
    Box::new(move |_, _, now| {
        level = size.min(level + (now - filled) as f64 * rate / 1000.0);
        filled = now;
        let error = (level < 1.0).then_some(wait);
        level -= f64::from(error.is_none());
        error
    })
}

fn rate(starts: &[Millis]) -> f64 {
    starts.len() as f64 * 1000.0 / starts[starts.len() - 1] as f64
}

#[test]
fn an_unannounced_limit_is_found_however_the_provider_counts() {
    for latency in [20, 200, 2000] {
        for (name, provider) in [
            ("fixed", fixed_window(40, 1000)),
            ("sliding", sliding_second(40, 1000)),
            ("sliding, short waits", sliding_second(40, 50)),
            ("bucket", bucket(40.0, 40.0, 1000)),
            ("bucket, short waits", bucket(40.0, 40.0, 50)),
            ("small bucket", bucket(40.0, 10.0, 1000)),
            ("large bucket", bucket(40.0, 200.0, 1000)),
        ] {
            let (accepted, refused) = Trial { latency, ..TRIAL }.run(provider);
            assert!(
                rate(&accepted) >= 28.0 && refused < 150,
                "{name}, {latency} ms: {}/s, {refused} refused",
                rate(&accepted)
            );
        }
    }
}

#[test]
fn an_unannounced_limit_per_minute_is_found() {
    let (accepted, refused) = Trial { latency: 2000, ..TRIAL }.run(fixed_window(100, 60_000));
    assert!(rate(&accepted) * 60.0 >= 70.0 && refused < 150, "{}/s, {refused} refused", rate(&accepted));
}

#[test]
fn an_unannounced_limit_on_calls_at_once_is_found() {
    let provider = Box::new(|_: &[Millis], in_flight, _| (in_flight >= 10).then_some(1000));
    let (accepted, refused) = Trial { latency: 4000, slots: 30, ..TRIAL }.run(provider);
    assert!(rate(&accepted) >= 0.7 * 10.0 / 4.5 && refused < 150, "{}/s, {refused} refused", rate(&accepted));
}

#[test]
fn a_limit_that_the_headers_announce_is_kept_without_refusals() {
    let (accepted, refused) =
        Trial { slots: 20, latency: 40, announces: Some(40), ..TRIAL }.run(fixed_window(40, 1000));
    assert!(rate(&accepted) >= 36.0 && refused == 0, "{}/s, {refused} refused", rate(&accepted));
}

#[test]
fn after_a_storm_calls_restart_staggered_and_the_limit_is_soon_forgotten() {
    let (accepted, refused) = Trial { slots: 8, ..TRIAL }.run(Box::new(|_, _, now| (now < 100).then_some(5000)));
    assert_eq!(refused, 8);
    assert!(
        accepted[0] >= 5000 && accepted[..4].windows(2).all(|pair| pair[1] - pair[0] > 400),
        "{:?}",
        &accepted[..8]
    );
    assert!(accepted[999] < 45_000, "{}", accepted[999]);
}

#[test]
fn the_settings_hold_for_requests_tokens_and_calls_at_once() {
    let none = TRIAL.limits;
    for (limits, most) in [
        (RateLimits { requests_per_minute: Some(600), ..none }, 10.0),
        (RateLimits { tokens_per_minute: Some(60_000), ..none }, 5.0),
        (RateLimits { concurrency: Some(4), ..none }, 20.0),
    ] {
        let reached = rate(&Trial { limits, ..TRIAL }.run(Box::new(|_, _, _| None)).0);
        assert!((most * 0.85..most * 1.01).contains(&reached), "{limits:?}: {reached}");
    }
}
