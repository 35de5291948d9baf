//! Percentiles of recent values, to within about 6%.
//!
//! Only the buckets that have had a value are kept. INFO sums up two of these for each table, and most have few values.

use std::time::Duration;

use smallvec::SmallVec;

use crate::base::Tick;

/// A value counts for between one and two of these.
const PERIOD: Duration = Duration::from_secs(60);
/// Values share a bucket if they agree in this many leading bits.
const PRECISION: u32 = 5;

#[derive(Default)]
pub struct Distribution {
    /// In ascending order.
    buckets: SmallVec<[Bucket; 2]>,
    /// When the current period began.
    began: Tick,
}

struct Bucket {
    greatest: u32,
    /// In the current period, and in the one before.
    counts: [u32; 2],
}

impl Distribution {
    pub fn record(&mut self, value: u64, now: Tick) {
        if now.since(self.began) > PERIOD {
            let is_recent = now.since(self.began) <= 2 * PERIOD;
            self.buckets.retain(|bucket| {
                bucket.counts = [0, bucket.counts[0]];
                is_recent && bucket.counts[1] > 0
            });
            self.began = now;
        }
        let value = u32::try_from(value).unwrap_or(u32::MAX);
        let greatest = value | u32::MAX.unbounded_shr(value.leading_zeros() + PRECISION);
        match self.buckets.binary_search_by_key(&greatest, |bucket| bucket.greatest) {
            Ok(index) => self.buckets[index].counts[0] += 1,
            Err(index) => self.buckets.insert(index, Bucket { greatest, counts: [1, 0] }),
        }
    }

    /// The median, the 99th percentile and the greatest. All are 0 if nothing was recorded lately.
    pub fn summary(&self, now: Tick) -> [u64; 3] {
        let periods = 2 - (now.since(self.began).as_secs() / PERIOD.as_secs()).min(2) as usize;
        let count = |bucket: &Bucket| bucket.counts[..periods].iter().copied().map(u64::from).sum::<u64>();
        let total: u64 = self.buckets.iter().map(count).sum();
        [50, 99, 100].map(|percent| {
            let (rank, mut seen) = ((total * percent).div_ceil(100).max(1), 0);
            let bucket = self.buckets.iter().find(|bucket| {
                seen += count(bucket);
                seen >= rank
            });
            bucket.map_or(0, |bucket| bucket.greatest.into())
        })
    }
}

/// What the batches of one table, or of all, have been like lately.
#[derive(Default)]
pub struct Timings {
    /// For each batch, the microseconds until its result was in hand.
    pub latency: Distribution,
    pub batch_sizes: Distribution,
}

impl Timings {
    pub fn record_batch(&mut self, keys: usize, took: Duration, now: Tick) {
        self.latency.record(took.as_micros() as u64, now);
        self.batch_sizes.record(keys as u64, now);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const START: Tick = Tick::from_micros(1 << 40);

    #[test]
    fn a_value_counts_for_one_to_two_periods() {
        let mut values = Distribution::default();
        values.record(30, START);
        values.record(2, START.after(PERIOD * 3 / 2));
        let later = [3, 6, 8].map(|halves| values.summary(START.after(PERIOD * halves / 2)));
        assert_eq!(later, [[2, 30, 30], [2; 3], [0; 3]]);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn percentiles_are_at_most_a_sixteenth_too_high(mut all in vec(prop_oneof![0..40u64, 0..1u64 << 32], 1..300)) {
            let mut values = Distribution::default();
            all.iter().for_each(|&value| values.record(value, START));
            all.sort_unstable();
            for (found, percent) in values.summary(START).into_iter().zip([50, 99, 100]) {
                let exact = all[(all.len() * percent).div_ceil(100) - 1];
                prop_assert!((exact..=exact + exact / 16).contains(&found));
            }
        }
    }
}
