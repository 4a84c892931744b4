//! The database. The daemon and `triage` may have it open at once.

mod course;
mod findings;
mod probes;
mod results;
mod summary;
mod traces;

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use racewit_report::spelling;
use racewit_report::suppressions::Suppressions;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, Transaction, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Folder, Result, folder};
pub use findings::{Acceptance, BuildRecord, Detail, Entry, Event, Filter, Listing, Sort, State};
pub use summary::{Night, Queue, States};
pub(crate) use traces::{Arrival, TraceRow};
pub use traces::{TraceEntry, TraceId, TraceStatus};

/// Each takes the schema from the version that is its index to the next.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];

pub struct Store {
    connection: Connection,
    folder: Folder,
    /// Only the daemon's own connection has any.
    suppressions: Suppressions,
    /// The size of the stored traces. The daemon's own connection asks at every arrival, so it keeps count.
    stored: Cell<Option<u64>>,
}

impl Store {
    /// For the daemon that holds the folder: updates the schema, and clears up after a crash.
    pub(crate) fn create(folder: &Folder, suppressions: Suppressions) -> Result<Store> {
        let store = Store { suppressions, ..Store::connect(folder)? };
        let version = store.version()?;
        store.connection.pragma_update(None, "journal_mode", "wal")?;
        for (next, migration) in (1..).zip(MIGRATIONS).skip(version) {
            let transaction = store.begin()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", next)?;
            transaction.commit()?;
        }
        store.connection.execute_batch(probes::FIX_CHECK_SCHEMA)?;
        store.reconcile()?;
        store.stored.set(Some(store.stored_bytes()?));
        store.apply_suppressions()?;
        Ok(store)
    }

    pub fn open(folder: &Folder) -> Result<Store> {
        let store = folder
            .database()
            .try_exists()
            .map_err(Error::at(folder.path()))?
            .then(|| Store::connect(folder))
            .transpose()?;
        match store {
            Some(store) if store.version()? == MIGRATIONS.len() => Ok(store),
            _ => Err(Error::Usage(format!(
                "there is no database for this racewit; check --dir, or start `{}` first",
                folder.start_command()
            ))),
        }
    }

    fn connect(folder: &Folder) -> Result<Store> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(folder.database(), flags)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.set_prepared_statement_cache_capacity(64);
        // The inbox's file is removed on the strength of a commit, so a commit has to be on the disk.
        connection.execute_batch("PRAGMA synchronous = full; PRAGMA temp_store = memory")?;
        Ok(Store {
            connection,
            folder: folder.clone(),
            suppressions: Suppressions::default(),
            stored: Cell::default(),
        })
    }

    fn version(&self) -> Result<usize> {
        match self.one("PRAGMA user_version", [])? {
            version if version <= MIGRATIONS.len() => Ok(version),
            version => Err(Error::Usage(format!(
                "{} has schema version {version}, and this racewit knows {}; upgrade racewit",
                self.folder.database().display(),
                MIGRATIONS.len()
            ))),
        }
    }

    /// A crash can leave a trace's file without its row, or the row of an evicted file unchanged.
    fn reconcile(&self) -> Result<()> {
        let digests = self.all("SELECT digest FROM trace WHERE stored", [], |row| row.get(0))?;
        let mut missing: HashSet<String> = digests.into_iter().collect();
        for entry in std::fs::read_dir(self.folder.traces())? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if !missing.remove(&name) && hex::decode(&name).is_ok_and(|digest| digest.len() == 32) {
                folder::remove(&entry.path())?;
            }
        }
        missing.iter().try_for_each(|digest| self.forget_file(digest))
    }

    pub(crate) fn identity(&self) -> Result<String> {
        self.one("SELECT name FROM identity", [])
    }

    /// Everything that the store does until the commit is part of it.
    fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?)
    }

    /// Makes several reads see one moment.
    pub(crate) fn at_one_moment<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let _snapshot = self.connection.unchecked_transaction()?;
        read()
    }

    /// Gives the number of rows changed.
    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    fn one<T: FromSql>(&self, sql: &str, parameters: impl Params) -> Result<T> {
        Ok(self.connection.prepare_cached(sql)?.query_row(parameters, |row| row.get(0))?)
    }

    fn first<T>(&self, sql: &str, parameters: impl Params, read: impl Read<T>) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(parameters, read).optional()?)
    }

    fn all<T>(&self, sql: &str, parameters: impl Params, read: impl Read<T>) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }
}

trait Read<T>: FnMut(&Row<'_>) -> rusqlite::Result<T> {}
impl<T, F: FnMut(&Row<'_>) -> rusqlite::Result<T>> Read<T> for F {}

/// A column that holds a value as JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Json).map_err(FromSqlError::other)
    }
}

/// A column that holds a variant of an enum as the JSON spells it.
struct Named<T>(T);

impl<T: DeserializeOwned> FromSql for Named<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_value(value.as_str()?.into()).map(Named).map_err(FromSqlError::other)
    }
}
