//! Limits that only 429s reveal.
//!
//! A refusal holds the whole fleet for as long as the provider says. Calls then restart evenly spaced,
//! a little under the rate that had been getting through. The rate creeps back to where it was refused
//! and then climbs ever faster, so a limit that stays is met seldom, and one that has gone is soon forgotten.

use std::{collections::VecDeque, time::Duration};

use muster_types::time::Millis;

use super::Started;

/// Calls a second to restart at, when none has got through.
const BLIND_RATE: f64 = 2.0;
/// Seconds to climb back after the first refusal. Each later one takes four times as long, up to `LONGEST_CLIMB`.
const FIRST_CLIMB: f64 = 2.0;
const LONGEST_CLIMB: f64 = 20.0;
/// Calls a second at which pacing stops.
const UNLIMITED: f64 = 5000.0;
/// Seconds in which the best rate seen loses half its weight.
const HALF_LIFE: f64 = 600.0;

#[derive(Default)]
pub struct Learned {
    held_until: Millis,
    next_at: f64,
    /// The refusals that the hold in force is for.
    episode: Option<Episode>,
    /// The serial of the last call that started before the last hold ended.
    resumed_after: u64,
    pace: Option<Pace>,
    places: Option<Places>,
}

struct Episode {
    at: Millis,
    wait: f64,
    /// The calls that were in flight at the last refusal.
    in_flight: usize,
}

struct Pace {
    /// Calls a second, at `since`.
    base: f64,
    since: Millis,
    climb: f64,
    /// The best rate that has got through. Refusals that come whatever the rate do not push the pace far below it.
    best: f64,
}

/// A limit on calls at once, which is raised by `step` after every so many that get through.
struct Places {
    most: usize,
    step: usize,
    accepted: usize,
}

fn seconds(from: Millis, to: Millis) -> f64 {
    to.saturating_sub(from) as f64 / 1000.0
}

impl Pace {
    fn rate(&self, now: Millis) -> f64 {
        self.base * (1.0 + (seconds(self.since, now) / self.climb).powi(3) / 9.0)
    }
}

impl Learned {
    pub fn opens_at(&self) -> Millis {
        self.held_until.max(self.next_at as Millis)
    }

    /// Milliseconds between calls.
    pub fn spacing(&self, now: Millis) -> Option<f64> {
        self.pace.as_ref().map(|pace| 1000.0 / pace.rate(now))
    }

    pub fn concurrency(&self) -> Option<usize> {
        self.places.as_ref().map(|places| places.most)
    }

    pub fn start(&mut self, now: Millis) {
        self.pace.take_if(|pace| pace.rate(now) > UNLIMITED);
        if let Some(spacing) = self.spacing(now) {
            // A start that was a little late does not delay the next.
            self.next_at = self.next_at.max(now as f64 - spacing.min(20.0) / 2.0) + spacing;
        }
    }

    pub fn accepted(&mut self) {
        if let Some(places) = &mut self.places {
            places.accepted += 1;
            if places.accepted >= (2 * places.most).max(12 / places.step) {
                *places = Places { most: places.most + places.step, step: places.step * 2, accepted: 0 };
            }
        }
        self.places.take_if(|places| places.step > 64);
    }

    pub fn refused(&mut self, serial: u64, wait: Duration, in_flight: usize, now: Millis) {
        self.held_until = self.held_until.max(now + wait.as_millis() as Millis);
        if serial > self.resumed_after {
            let episode = self.episode.get_or_insert(Episode { at: now, wait: 0.0, in_flight });
            episode.wait = episode.wait.max(wait.as_secs_f64());
            episode.in_flight = in_flight;
        }
    }

    /// Sets the pace once a hold has ended, by when it is known which calls got through.
    pub fn conclude(&mut self, recent: &VecDeque<Started>, latest: u64, now: Millis) {
        let Some(episode) = self.episode.take_if(|_| now >= self.held_until) else { return };
        // Providers count over a second at least, however short a wait they ask for.
        let wait = episode.wait.max(1.0);
        let rates =
            recent.iter().rev().zip(1..).map(|(call, count)| f64::from(count) / (seconds(call.at, episode.at) + wait));
        let goodput = rates.reduce(f64::max).unwrap_or(BLIND_RATE);
        let last = recent.back().filter(|call| call.serial <= self.resumed_after);
        let is_fruitless = last.is_some_and(|call| seconds(call.at, episode.at) > 1.0);
        // Waiting out a whole second did not help, so the calls still in flight may be what stands in the way.
        if (is_fruitless || self.places.is_some()) && episode.in_flight > 0 {
            self.places = Some(Places { most: episode.in_flight, step: 1, accepted: 0 });
        }
        self.pace = Some(match self.pace.take() {
            None => Pace { base: 0.9 * goodput, since: now, climb: FIRST_CLIMB, best: goodput },
            Some(pace) => {
                let best = goodput.max(pace.best * 0.5_f64.powf(seconds(pace.since, now) / HALF_LIFE));
                let base = (0.9 * pace.rate(episode.at)).min(1.25 * goodput).max(0.7 * best);
                Pace { base, since: now, climb: (pace.climb * 4.0).min(LONGEST_CLIMB.max(5.0 * wait)), best }
            }
        });
        self.resumed_after = latest;
    }
}
