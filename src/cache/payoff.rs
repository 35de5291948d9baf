//! Whether a shape's results are worth storing. If they are nearly never hit, only a sample is, which shows when that
//! changes.

/// A verdict is given after this many stored results.
const WINDOW: u64 = 2000;
/// Storing pays while there is a hit for this many results.
const RESULTS_PER_HIT: u64 = 100;
const SAMPLE_EVERY: u64 = 32;

#[derive(Default)]
pub struct Payoff {
    is_sparing: bool,
    offered: u64,
    /// Since the last verdict.
    stored: u64,
    /// The shape's hits at the last verdict.
    earlier_hits: u64,
}

impl Payoff {
    pub fn is_sparing(&self) -> bool {
        self.is_sparing
    }

    /// Whether to store one more result of a shape that has had `hits` in all.
    pub fn admits(&mut self, hits: u64) -> bool {
        let pays = hits - self.earlier_hits >= WINDOW / RESULTS_PER_HIT;
        if self.stored == WINDOW || (self.is_sparing && pays) {
            (self.is_sparing, self.stored, self.earlier_hits) = (!pays, 0, hits);
        }
        self.offered += 1;
        let is_admitted = !self.is_sparing || self.offered.is_multiple_of(SAMPLE_EVERY);
        self.stored += u64::from(is_admitted);
        is_admitted
    }
}
