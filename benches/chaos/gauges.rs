//! Figures that Redis keeps, added up over its restarts.

use testbed::Client;

#[derive(Default)]
pub struct Gauges {
    hits: u64,
    misses: u64,
    peak_memory: u64,
}

impl Gauges {
    /// Call it once for each Redis process, at its end.
    pub fn add(&mut self, redis: &mut Client) {
        self.hits += redis.stat("hits");
        self.misses += redis.stat("misses");
        self.peak_memory = self.peak_memory.max(redis.info("memory", "used_memory_peak").parse().unwrap());
    }

    pub fn report(&self, maxmemory: u64) -> String {
        let (peak, reads) = (self.peak_memory as f64, self.hits + self.misses);
        format!(
            "Peak memory: {:.1} MB, {:.2} times maxmemory\nHit rate: {:.1}% of {reads} ids and results",
            peak / 1e6,
            peak / maxmemory as f64,
            100.0 * self.hits as f64 / reads as f64
        )
    }
}
