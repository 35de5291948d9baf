//! Decides when a login may be tried, from how the attempts since the last successful one have ended. Time is passed in.
//!
//! Whatever the server counts is tried at intervals that double without limit, so a year costs about 30 attempts.

use std::time::Duration;

use super::failure::Failure;
use crate::base::Tick;
use crate::base::error::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// Handshakes that are under way together may all fail.
const MOST_AT_ONCE: usize = 16;
/// How many handshakes an operator can have tried ahead of their time.
const MOST_EARLY_ATTEMPTS: u32 = 20;
/// After this many silences, one attempt at a time goes out, and waits for half as long as the silence has lasted.
const MOST_HASTY_ATTEMPTS: u32 = 20;
/// Asking a server for TLS that has none breaks the handshake. This is the time between asks while logins succeed.
const TLS_PAUSE: Duration = Duration::from_secs(600);
/// The same while they are turned down, which may be for lack of TLS. It doubles.
const FIRST_TLS_PAUSE_WHILE_REFUSED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Backoff {
    under_way: usize,
    has_answer: bool,
    /// When the server was last asked for TLS, if it had none.
    lacks_tls: Option<Tick>,
    streak: Streak,
}

/// What has happened since the last successful login.
#[derive(Default)]
struct Streak {
    last: Option<Failed>,
    refusals: u32,
    broken_handshakes: u32,
    /// When the first silence ended, and how many there have been.
    silences: Option<(Tick, u32)>,
    tls_asks: u32,
    early_attempts: u32,
    is_hurried: bool,
}

struct Failed {
    failure: Failure,
    error: Error,
    /// Of the request.
    digest: u64,
    retry_at: Tick,
}

pub enum Verdict {
    Try(Attempt),
    /// Until an attempt that is under way has ended.
    Wait,
    /// With the error of the last attempt.
    Fail(Error),
}

pub struct Attempt {
    /// False if the server is remembered to have no TLS.
    pub may_ask_for_tls: bool,
    /// How long to wait for a server that has long been silent.
    pub patience: Option<Duration>,
    began: Tick,
    digest: u64,
}

impl Backoff {
    /// `digest` is that of the request. Each `Try` must be followed by `succeeded` or `failed`.
    pub fn ask(&mut self, digest: u64, now: Tick) -> Verdict {
        let (is_held, patience, streak) = (self.is_holding(), self.patience(now), &mut self.streak);
        if let Some(last) = &streak.last {
            let is_urgent = digest != last.digest || streak.is_hurried;
            // The patient attempt may never be answered, so an urgent one goes beside it.
            let has_no_place = patience.is_some() && self.under_way > usize::from(is_urgent);
            if (now < last.retry_at && !is_urgent) || has_no_place {
                return Verdict::Fail(last.error.clone());
            }
        }
        let patience = patience.filter(|_| self.under_way == 0);
        if self.under_way >= if is_held || !self.has_answer { 1 } else { MOST_AT_ONCE } {
            return Verdict::Wait;
        }
        self.under_way += 1;
        let tls_pause = doubled(FIRST_TLS_PAUSE_WHILE_REFUSED, streak.tls_asks);
        let tls_pause = if is_held { tls_pause } else { tls_pause.max(TLS_PAUSE) };
        let is_hurried = std::mem::take(&mut streak.is_hurried) && streak.early_attempts <= MOST_EARLY_ATTEMPTS;
        let may_ask_for_tls = is_hurried || self.lacks_tls.is_none_or(|asked| now.since(asked) >= tls_pause);
        if may_ask_for_tls && self.lacks_tls.is_some() {
            // The attempts beside this one need not ask too.
            self.lacks_tls = Some(now);
            streak.tls_asks += u32::from(is_held && !is_hurried);
        }
        Verdict::Try(Attempt { may_ask_for_tls, patience, began: now, digest })
    }

    /// Whether the last attempt failed in a way that will not cure itself.
    pub fn is_holding(&self) -> bool {
        matches!(self.last_failure(), Some(Failure::Refusal | Failure::BrokenHandshake))
    }

    /// Lets the next attempt go out at once, unless that has been done too often.
    pub fn hurry(&mut self) {
        if (self.is_holding() || self.last_failure() == Some(Failure::Silence)) && !self.streak.is_hurried {
            let is_harmless = self.last_failure() == Some(Failure::Refusal);
            let may_be_counted = !is_harmless || self.lacks_tls.is_some();
            self.streak.early_attempts = self.streak.early_attempts.saturating_add(may_be_counted.into());
            self.streak.is_hurried = is_harmless || self.streak.early_attempts <= MOST_EARLY_ATTEMPTS;
        }
    }

    pub fn found_tls(&mut self, is_offered: bool, now: Tick) {
        self.lacks_tls = (!is_offered).then_some(now);
    }

    pub fn succeeded(&mut self, _: Attempt) {
        self.under_way -= 1;
        (self.has_answer, self.streak) = (true, Streak::default());
    }

    pub fn failed(&mut self, attempt: Attempt, failure: Failure, error: Error, now: Tick) {
        self.under_way -= 1;
        self.has_answer = true;
        let streak = &mut self.streak;
        // An attempt that ran beside another, or ahead of its time, does not lengthen the pause.
        let was_due = streak.last.as_ref().is_none_or(|last| attempt.began >= last.retry_at);
        let pause_after = |count: &mut u32| {
            *count = count.saturating_add(was_due.into());
            doubled(FIRST_PAUSE, count.saturating_sub(1))
        };
        let retry_at = match failure {
            Failure::Refusal => now.after(pause_after(&mut streak.refusals).min(LONGEST_PAUSE_AFTER_REFUSAL)),
            Failure::BrokenHandshake => now.after(pause_after(&mut streak.broken_handshakes)),
            Failure::Silence => {
                streak.silences.get_or_insert((now, 0)).1 += 1;
                now
            }
            Failure::Outage => now,
        };
        streak.last = Some(Failed { failure, error, digest: attempt.digest, retry_at });
    }

    fn last_failure(&self) -> Option<Failure> {
        self.streak.last.as_ref().map(|last| last.failure)
    }

    fn patience(&self, now: Tick) -> Option<Duration> {
        let (since, count) = self.streak.silences.filter(|_| self.last_failure() == Some(Failure::Silence))?;
        (count >= MOST_HASTY_ATTEMPTS).then(|| now.since(since) / 2)
    }
}

fn doubled(pause: Duration, times: u32) -> Duration {
    pause * 2u32.saturating_pow(times)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIGHT: Duration = Duration::from_secs(16 * 3600);
    const MONTH: Duration = Duration::from_secs(30 * 86_400);
    const START: Tick = Tick::from_micros(1 << 50);

    fn attempt(backoff: &mut Backoff, digest: u64, now: Tick) -> Option<Attempt> {
        if let Verdict::Try(attempt) = backoff.ask(digest, now) { Some(attempt) } else { None }
    }

    fn working() -> Backoff {
        let mut backoff = Backoff::default();
        let first = attempt(&mut backoff, 0, START).unwrap();
        backoff.succeeded(first);
        backoff
    }

    /// Has as many callers as are let through try each second. Gives the handshakes that the server has counted.
    fn counted(backoff: &mut Backoff, failure: Failure, span: Duration, is_hurried: bool) -> usize {
        let (mut now, mut count) = (START, 0);
        while now.since(START) < span {
            if is_hurried {
                backoff.hurry();
            }
            let attempts: Vec<_> = std::iter::from_fn(|| attempt(backoff, 0, now)).collect();
            now = now.after(attempts.iter().find_map(|own| own.patience).unwrap_or_default() + Duration::from_secs(1));
            for attempt in attempts {
                // A refusal comes from a server without TLS.
                if failure == Failure::Refusal && attempt.may_ask_for_tls {
                    backoff.found_tls(false, now);
                }
                count += usize::from(failure != Failure::Refusal || attempt.may_ask_for_tls);
                backoff.failed(attempt, failure, Error::internal(), now);
            }
        }
        count
    }

    #[test]
    fn a_mistake_in_the_settings_costs_under_twenty_handshakes_a_night() {
        for failure in [Failure::Refusal, Failure::BrokenHandshake] {
            let count = counted(&mut Backoff::default(), failure, NIGHT, false);
            assert!((10..20).contains(&count), "{failure:?}: {count}");
        }
    }

    #[test]
    fn no_failure_blocks_the_host_in_a_month_of_load_and_impatience() {
        for failure in [Failure::Refusal, Failure::BrokenHandshake, Failure::Silence] {
            let count = counted(&mut working(), failure, MONTH, true);
            assert!((20..70).contains(&count), "{failure:?}: {count}");
        }
    }

    #[test]
    fn after_a_night_a_correction_or_an_operator_is_heard_at_once() {
        let (mut backoff, now) = (Backoff::default(), START.after(NIGHT));
        counted(&mut backoff, Failure::BrokenHandshake, NIGHT, false);
        assert!(attempt(&mut backoff, 0, now).is_none());
        let corrected = attempt(&mut backoff, 1, now).unwrap();
        backoff.failed(corrected, Failure::BrokenHandshake, Error::internal(), now);
        assert!(attempt(&mut backoff, 1, now).is_none());
        backoff.hurry();
        assert!(attempt(&mut backoff, 1, now).is_some());
    }

    #[test]
    fn an_operator_or_a_correction_is_heard_beside_an_attempt_that_is_never_answered() {
        for (digest, is_hurried) in [(0, true), (1, false)] {
            let (mut backoff, now) = (working(), START.after(2 * NIGHT));
            counted(&mut backoff, Failure::Silence, NIGHT, false);
            assert!(attempt(&mut backoff, 0, now).unwrap().patience.is_some());
            assert!(attempt(&mut backoff, 0, now).is_none());
            if is_hurried {
                backoff.hurry();
            }
            assert!(attempt(&mut backoff, digest, now).unwrap().patience.is_none());
        }
    }

    #[test]
    fn after_a_night_an_outage_has_no_pause_and_a_refusal_a_short_one() {
        for (failure, pause) in [(Failure::Outage, Duration::ZERO), (Failure::Refusal, LONGEST_PAUSE_AFTER_REFUSAL)] {
            let mut backoff = working();
            counted(&mut backoff, failure, NIGHT, false);
            assert!(attempt(&mut backoff, 0, START.after(NIGHT + pause)).is_some(), "{failure:?}");
        }
    }

    #[test]
    fn attempts_that_fail_together_lengthen_the_pause_once() {
        let (mut backoff, second) = (working(), Duration::from_secs(1));
        assert_eq!(counted(&mut backoff, Failure::BrokenHandshake, second, false), MOST_AT_ONCE);
        assert!(attempt(&mut backoff, 0, START.after(second + FIRST_PAUSE)).is_some());
    }
}
