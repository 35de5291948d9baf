//! Monotonic time, and the clock that the main thread is given.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Microseconds on a monotonic clock, counted from a random origin.
///
/// The origin differs in every process, so a stamp from an earlier run or from another node falls outside the span
/// that this process accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Tick(u64);

static ORIGIN: LazyLock<(Instant, u64)> = LazyLock::new(|| (Instant::now(), fastrand::u64(1 << 50..1 << 60)));

impl Tick {
    pub const NEVER: Self = Self(u64::MAX);

    /// For background threads and the host. The runtime asks its `Clock`.
    pub fn now() -> Self {
        Self(ORIGIN.1 + ORIGIN.0.elapsed().as_micros() as u64)
    }

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub fn micros(self) -> u64 {
        self.0
    }

    /// A time some days ahead, rounded so that calls within days of each other mostly give the same.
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

/// Clones share one order of events.
#[derive(Clone)]
pub struct Clock(Rc<State>);

struct State {
    source: Box<dyn Fn() -> Tick>,
    latest: Cell<Tick>,
    /// Whether `shared_event` gave `latest`.
    is_shared: Cell<bool>,
    /// A tick, and the time of day then, in microseconds since 1970.
    calendar: (Tick, u64),
}

impl Clock {
    pub fn system() -> Self {
        Self::new(Tick::now, UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64))
    }

    /// `source` must never go back. `unix_micros` is the time of day now.
    pub fn new(source: impl Fn() -> Tick + 'static, unix_micros: u64) -> Self {
        let (latest, is_shared) = Default::default();
        Self(Rc::new(State { calendar: (source(), unix_micros), source: Box::new(source), latest, is_shared }))
    }

    pub fn now(&self) -> Tick {
        (self.0.source)().max(self.0.latest.get())
    }

    /// A tick later than every one before it, so that any two events have an order.
    pub fn event(&self) -> Tick {
        self.0.is_shared.set(false);
        self.advance(1)
    }

    /// Like `event`, but calls in a row may give the same tick. It is for work on thousands of tables at once. A tick for
    /// each would put the clock ahead, where it stands still and no time limit ends.
    pub fn shared_event(&self) -> Tick {
        self.advance(u64::from(!self.0.is_shared.replace(true)))
    }

    fn advance(&self, least_micros: u64) -> Tick {
        let tick = (self.0.source)().max(Tick(self.0.latest.get().0 + least_micros));
        self.0.latest.set(tick);
        tick
    }

    pub fn since(&self, earlier: Tick) -> Duration {
        self.now().since(earlier)
    }

    pub fn to_unix_micros(&self, tick: Tick) -> u64 {
        let (known, unix_micros) = self.0.calendar;
        (tick.0 + unix_micros).saturating_sub(known.0)
    }

    pub fn at_unix_micros(&self, micros: u64) -> Tick {
        let (known, unix_micros) = self.0.calendar;
        Tick(micros.saturating_add(known.0).saturating_sub(unix_micros))
    }

    #[cfg(test)]
    pub fn skip(&self, span: Duration) {
        self.0.latest.set(self.now().after(span));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_events_keep_their_order_with_other_events() {
        let clock = Clock::new(|| Tick(7), 0);
        let ticks = [clock.event(), clock.shared_event(), clock.shared_event(), clock.event(), clock.shared_event()];
        assert_eq!(ticks.map(Tick::micros), [7, 8, 8, 9, 10]);
    }
}
