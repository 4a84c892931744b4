//! How a pass over a trace reports its progress, and the parts that it could not check.

use crate::Error;

pub trait ProgressSink {
    /// `fraction` is from 0 to 1, and is called only if an update is due.
    fn report_progress(&mut self, stage: &str, fraction: impl FnOnce() -> f64);

    /// Reports why a part of the run went unchecked.
    fn report_gap(&self, reason: String);

    /// Turns trace damage or an interrupt in `result` into a gap, and returns any other error.
    fn tolerate_gap(&self, result: Result<(), Error>) -> Result<(), Error> {
        match result {
            Err(Error::Trace(error)) => self.report_gap(format!("the trace is {error}")),
            Err(Error::Interrupted) => {
                self.report_gap("interrupted before the whole trace was checked".into())
            }
            other => return other,
        }
        Ok(())
    }
}
