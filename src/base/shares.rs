//! How much of Redis's `maxmemory` each use of memory may take. Each also has a ceiling, which holds without a limit.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A warm-up stops at this share of `maxmemory`.
pub const WARMING_SHARE: f32 = 0.75;
/// Entries that Redis cannot evict, and large ones, are stored only below this share. The rest is the application's.
pub const STORING_SHARE: f32 = 0.8;
/// From this share on, a mirror stores no row that nobody has asked for.
pub const MIRRORING_SHARE: f32 = 0.9;
/// From this share on, a Redis that cannot evict is short of memory.
const SHORT_SHARE: f32 = 0.9;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    maxmemory: Option<usize>,
    /// The application's writes may soon be refused.
    is_short: bool,
}

impl Shares {
    /// `used` is the share of `maxmemory` in use, and `evicts` whether Redis makes room by itself.
    pub fn new(maxmemory: Option<usize>, used: f32, evicts: bool) -> Self {
        Self { maxmemory, is_short: used >= SHORT_SHARE && !evicts }
    }

    /// The share of `maxmemory` that these bytes are, or 0 if there is no limit.
    pub fn share_of(self, bytes: usize) -> f32 {
        self.maxmemory.map_or(0.0, |limit| bytes as f32 / limit as f32)
    }

    /// One in `parts` of `maxmemory`, kept between `least` and `most`.
    fn part(self, parts: usize, least: usize, most: usize) -> usize {
        self.maxmemory.map_or(most, |limit| (limit / parts).clamp(least, most))
    }

    /// The same for what only saves time, and so is given back when memory is short.
    fn optional_part(self, parts: usize, least: usize, most: usize) -> usize {
        self.part(if self.is_short { 16 * parts } else { parts }, least, most)
    }

    /// Rows and results on their way from MySQL. This is well under a tenth, because one job may overdraw it and the
    /// allocator rounds sizes up.
    pub fn bytes_in_flight(self) -> usize {
        self.part(32, 512 * KIB, 64 * MIB)
    }

    /// What a batch or range is cut for. This also bounds the main thread's work for each.
    pub fn batch_bytes(self) -> usize {
        (self.bytes_in_flight() / 4).min(MIB)
    }

    /// The rows that MGETs may gather even in a full Redis.
    pub fn gathered_bytes(self) -> usize {
        self.part(10, MIB, usize::MAX)
    }

    /// An entry above this size would push out many other keys.
    pub fn large_entry_bytes(self) -> usize {
        self.part(512, 64 * KIB, usize::MAX)
    }

    /// The copies of large rows that have queued writes.
    pub fn large_copy_bytes(self) -> usize {
        self.part(10, MIB, 256 * MIB)
    }

    pub fn memo_bytes(self) -> usize {
        self.optional_part(32, 0, 16 * MIB)
    }

    // The counts below divide by the share, and then by about the bytes that one item takes.

    pub fn absences(self) -> usize {
        self.optional_part(64 * 100, 256, 50_000)
    }

    pub fn aliases(self) -> usize {
        self.optional_part(128 * 256, 256, 20_000)
    }

    /// For each table.
    pub fn reloads(self) -> usize {
        self.part(32 * 200, 2000, 100_000)
    }

    /// For each table.
    pub fn exotic_keys(self) -> usize {
        self.part(32 * 100, 2000, 100_000)
    }

    /// There is always room for two of the longest MGETs.
    pub fn queued_ids(self) -> usize {
        self.part(10 * 256, 20_000, 100_000)
    }
}
