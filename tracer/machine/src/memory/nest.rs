//! A checkpoint within another.

use super::Memory;
use super::undo::UndoLog;

/// The undo log that was in force, which waits until memory is back in the state that it knows.
pub struct OuterLog(Option<UndoLog>);

impl Memory {
    /// Starts an undo log, and sets the present one aside.
    pub fn nest(&mut self) -> OuterLog {
        self.tighten(&super::WINDOW);
        let outer = OuterLog(self.undo.take());
        self.checkpoint();
        outer
    }

    /// Ends the inner log, which has just been rolled back, and puts the outer one in force again.
    pub fn unnest(&mut self, outer: OuterLog) {
        self.undo = outer.0;
        self.protect_writable();
    }
}
