//! How many rows one read should ask for, going by the size and the speed of the reads before it.

use std::time::Duration;

use crate::base::Usage;
use crate::config::Rules;

#[derive(Clone, Copy)]
pub struct BatchSize {
    rows: usize,
    most: usize,
}

/// For work that no miss waits for. It starts small, since nothing is known about the rows or the link.
impl Default for BatchSize {
    fn default() -> Self {
        Self { rows: 16, most: Self::MOST_ROWS }
    }
}

impl BatchSize {
    pub const MOST_ROWS: usize = 256;

    /// Starts at `most`, and never grows past it.
    pub fn up_to(most: usize) -> Self {
        Self { rows: most, most }
    }

    pub fn rows(self) -> usize {
        self.rows
    }

    pub fn most(self) -> usize {
        self.most
    }

    /// A read of `asked` rows has ended, in whatever way.
    pub fn note_read(&mut self, asked: usize, took: Duration, usage: Usage, rules: &Rules) {
        let by_outcome = if took > rules.timeout * 3 / 4 && asked > 1 {
            self.rows.min(asked / 4)
        } else if usage.cut_by.is_some() {
            self.rows.min(asked / 2)
        } else if took < rules.timeout * 3 / 8 && asked >= self.rows {
            2 * self.rows
        } else {
            self.rows
        };
        let row_bytes = usage.cut_by.unwrap_or(usage.bytes / asked.max(1));
        self.rows = by_outcome.min(rules.memory.batch_bytes() / row_bytes.max(1)).clamp(1, self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    /// The sizes of the first reads, when each row has `bytes` and takes `ms`.
    fn sizes(mut size: BatchSize, bytes: usize, ms: u32) -> [usize; 6] {
        let rules = Settings::default().rules;
        std::array::from_fn(|_| {
            let asked = size.rows();
            let took = (Duration::from_millis(ms.into()) * asked as u32).min(rules.timeout);
            size.note_read(asked, took, Usage { bytes: asked * bytes, cut_by: None }, &rules);
            asked
        })
    }

    #[test]
    fn it_settles_at_what_fits_the_bytes_and_the_timeout() {
        assert_eq!(sizes(BatchSize::default(), 100, 0), [16, 32, 64, 128, 256, 256]);
        assert_eq!(sizes(BatchSize::default(), 100_000, 0), [16, 10, 10, 10, 10, 10]);
        assert_eq!(sizes(BatchSize::up_to(256), 100, 100), [256, 64, 16, 4, 8, 8]);
    }
}
