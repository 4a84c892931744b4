//! Moments, to the second.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::types::{Assign, FromSql, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Serialize};

/// Seconds since 1970, written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(u64);

impl Time {
    /// The end of the year 9999, after which RFC 3339 has no spelling.
    const LAST: u64 = 253_402_300_799;

    pub fn now() -> Time {
        SystemTime::now().into()
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_secs(Time::now().0.saturating_sub(self.0))
    }

    pub fn date(self) -> String {
        self.to_string()[..10].into()
    }

    /// A date, a time, or a length such as `30d` that is counted back from now.
    pub fn parse_past(text: &str) -> Result<Time, String> {
        Time::parse(text, u64::saturating_sub)
    }

    /// The same, but it has to lie ahead.
    pub fn parse_future(text: &str) -> Result<Time, String> {
        let time = Time::parse(text, u64::saturating_add)?;
        if time > Time::now() { Ok(time) } else { Err(format!("{time} has passed")) }
    }

    fn parse(text: &str, shift: fn(u64, u64) -> u64) -> Result<Time, String> {
        let length = humantime::parse_duration(text);
        let relative = length.map(|length| Time(shift(Time::now().0, length.as_secs()).min(Time::LAST)));
        relative
            .or_else(|_| text.to_owned().try_into())
            .map_err(|_| format!("{text:?} is neither a length such as 30d, nor a date such as 2030-12-31"))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        Time(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().min(Time::LAST))
    }
}

impl TryFrom<String> for Time {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Time, Self::Error> {
        let time = humantime::parse_rfc3339_weak(&text);
        time.or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z"))).map(Time::from)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> String {
        time.to_string()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(self.0)).fmt(formatter)
    }
}

impl ToSql for Time {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        self.0.to_sql(to)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Time> {
        u64::column_result(value).map(Time)
    }
}
