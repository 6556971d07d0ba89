//! What the scheduler knows of the fleet, for people.

use std::collections::BTreeMap;

use muster_types::{
    ids::Pool,
    overview::{BreakerState, Fleet},
    time::Millis,
    wire::Demand,
};

use super::Scheduler;

impl Scheduler {
    pub fn overview(&self, pools: BTreeMap<Pool, Demand>, now: Millis) -> Fleet {
        let breakers = self.breakers.iter().flat_map(|(pool, services)| {
            services.iter().map(|(service, breaker)| BreakerState {
                pool: pool.clone(),
                service: service.clone(),
                state: breaker.word().into(),
            })
        });
        Fleet {
            workers: self.fleet.busy_workers(),
            lost: self.fleet.lost_workers(),
            pools,
            limits: self.limiters.iter().map(|(model, limiter)| limiter.describe(model, now)).collect(),
            breakers: breakers.collect(),
            users: vec![],
        }
    }
}
