//! Time as the cache orders it, and the stamp that dates each entry.

use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Microseconds on a monotonic clock, counted from a random origin.
///
/// The origin differs in every process, so a stamp from an earlier run or from another node falls outside the span
/// that this process accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Tick(u64);

static ORIGIN: LazyLock<(Instant, u64)> = LazyLock::new(|| (Instant::now(), fastrand::u64(1 << 50..1 << 60)));

/// A tick, and the time of day then.
static CALENDAR: LazyLock<(u64, u64)> =
    LazyLock::new(|| (Tick::now().0, UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64)));

impl Tick {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(ORIGIN.1 + ORIGIN.0.elapsed().as_micros() as u64)
    }

    pub fn unix_micros(self) -> u64 {
        (self.0 + CALENDAR.1).saturating_sub(CALENDAR.0)
    }

    pub fn at_unix_micros(micros: u64) -> Self {
        Self(micros.saturating_add(CALENDAR.0).saturating_sub(CALENDAR.1))
    }

    /// Some days ahead, and the same for a long while.
    pub fn horizon(self) -> Self {
        const STEP: u64 = 1 << 38;
        Self((self.0 / STEP + 2) * STEP)
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros() as u64))
    }

    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(delay.as_micros() as u64))
    }
}

#[derive(Default)]
pub struct Clock {
    latest: Tick,
}

impl Clock {
    pub fn now(&self) -> Tick {
        Tick::now().max(self.latest)
    }

    /// A tick later than every one before it, so that any two events have an order.
    pub fn event(&mut self) -> Tick {
        self.latest = Tick::now().max(Tick(self.latest.0 + 1));
        self.latest
    }

    #[cfg(test)]
    pub fn skip(&mut self, span: Duration) {
        self.latest = self.now().after(span);
    }
}

/// When an entry's read was sent, and whether a feed was watching its table then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub sent: Tick,
    pub is_watched: bool,
}

impl Stamp {
    /// One integer, which Redis stores in a hash more tightly than text.
    pub fn encode(self) -> u64 {
        self.sent.0 << 1 | u64::from(self.is_watched)
    }

    pub fn decode(text: &[u8]) -> Option<Self> {
        let number: u64 = str::from_utf8(text).ok()?.parse().ok()?;
        Some(Self { sent: Tick(number >> 1), is_watched: number & 1 == 1 })
    }
}
