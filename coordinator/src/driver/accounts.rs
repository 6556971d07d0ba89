//! Reading and writing what users have spent, for the core.

use anyhow::{Context, Result};
use muster_engine::{daily_spend::DailySpend, leader::AccountId};
use muster_types::codec;

use super::{Done, Driver, moment};

/// A record with its sequence.
pub type StoredSpend = (DailySpend, u64);

impl Driver {
    pub(super) fn read_account(&mut self, id: AccountId) {
        let bus = self.bus.clone();
        self.tasks.spawn(async move {
            let read = async {
                let Some((sequence, bytes)) = bus.spend(&id.user, id.day).await? else { return Ok(Default::default()) };
                Ok((codec::decode(&bytes)?, sequence))
            };
            Done::AccountRead { stored: read.await, id }
        });
    }

    pub(super) fn write_account(&mut self, id: AccountId, after: u64, spend: DailySpend) {
        let bus = self.bus.clone();
        self.tasks.spawn(async move {
            let sequence = bus.record_spend(&id.user, id.day, after, codec::encode(&spend)).await;
            let sequence = sequence.and_then(|sequence| sequence.context("another coordinator has written to it"));
            Done::AccountWritten { id, stored: sequence.map(|sequence| (spend, sequence)) }
        });
    }

    pub(super) fn account_read(&mut self, id: AccountId, stored: Result<StoredSpend>) {
        match stored {
            Ok((spend, sequence)) => self.core.account_read(id, spend, sequence),
            Err(error) => self.account_failed(id, &error),
        }
    }

    pub(super) fn account_written(&mut self, id: AccountId, stored: Result<StoredSpend>) {
        match stored {
            Ok((spend, sequence)) => self.core.account_written(&id, spend, sequence, moment()),
            Err(error) => self.account_failed(id, &error),
        }
    }

    fn account_failed(&mut self, id: AccountId, error: &anyhow::Error) {
        tracing::error!(user = %id.user, "the user's calls wait, since their daily spend cannot be kept: {error:#}");
        self.core.account_failed(id);
    }
}
