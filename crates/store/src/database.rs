//! The store's folder and its SQLite file: opening them, and the one connection that writes.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, OptionalExtension, ToSql, Transaction, TransactionBehavior};
use tailsight_model::Nanos;

use crate::{Batch, Error};

/// The setting with the id up to which every batch is in the cells.
pub(crate) const DIGESTED: &str = "digested";
const FILE: &str = "tailsight.db";
const VERSION: u32 = 1;
const APPLICATION_ID: u32 = u32::from_be_bytes(*b"TLST");
/// Only a checkpoint or a recovery makes anyone wait.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A store to read. A server may be writing to it meanwhile.
#[derive(Clone)]
pub struct Store {
    file: PathBuf,
}

impl Store {
    /// `None` unless `path` is a store's folder, or the file in it.
    pub fn at(path: &Path) -> Option<Result<Store, Error>> {
        let file = if path.ends_with(FILE) { path.to_owned() } else { path.join(FILE) };
        file.is_file().then(|| {
            let store = Store { file };
            store.check_header()?;
            store.read(|connection| store.check_version(connection))?;
            Ok(store)
        })
    }

    /// `read` sees the store as it was at one moment.
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let open = |name: &Path, more| {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX | more;
            let connection = Connection::open_with_flags(name, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch("BEGIN; SELECT count(*) FROM sqlite_schema")?;
            Ok::<_, rusqlite::Error>(connection)
        };
        let connection = open(&self.file, OpenFlags::empty()).or_else(|error| {
            // In a folder that cannot be written to, SQLite cannot set up its log.
            if self.file.with_extension("db-wal").exists() {
                return Err(error);
            }
            let path = self.file.to_string_lossy();
            let path = path.replace('%', "%25").replace('?', "%3f").replace('#', "%23");
            open(Path::new(&format!("file:{path}?immutable=1")), OpenFlags::SQLITE_OPEN_URI)
        });
        read(&connection.map_err(|cause| self.cannot_open(cause))?)
    }

    /// Without SQLite, which would make files beside a store that must be left as it is.
    fn check_header(&self) -> Result<(), Error> {
        let mut header = Vec::new();
        let read = File::open(&self.file).and_then(|file| file.take(72).read_to_end(&mut header));
        read.map_err(|cause| self.cannot_open(cause))?;
        let number = |at: usize| Some(u32::from_be_bytes(*header.get(at..)?.first_chunk()?));
        match (number(68), number(60)) {
            _ if header.is_empty() => Ok(()),
            (Some(APPLICATION_ID), Some(version)) => self.accept(version),
            _ => Err(Error::Foreign { path: self.file.clone() }),
        }
    }

    /// The header may be older than the log. Says whether the tables exist.
    fn check_version(&self, connection: &Connection) -> Result<bool, Error> {
        let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        self.accept(version).map(|()| version > 0)
    }

    fn accept(&self, version: u32) -> Result<(), Error> {
        let name = format!("the store {}", self.file.display());
        if version > VERSION { Err(Error::Newer { name, version }) } else { Ok(()) }
    }

    fn cannot_open(&self, cause: impl ToString) -> Error {
        Error::Open { path: self.file.clone(), cause: cause.to_string() }
    }
}

/// A store to write to. There is at most one for a folder.
pub struct Writer {
    pub store: Store,
    connection: Mutex<Connection>,
    _lock: File,
}

impl Writer {
    /// Makes the store if there is none.
    pub fn open(folder: &Path) -> Result<Writer, Error> {
        let store = Store { file: folder.join(FILE) };
        if store.file.exists() {
            store.check_header()?;
        }
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let lock = (builder.recursive(true).create(folder))
            .and_then(|()| File::options().append(true).create(true).open(folder.join(".lock")))
            .map_err(|cause| store.cannot_open(cause))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse { path: folder.to_owned() },
            TryLockError::Error(cause) => store.cannot_open(cause),
        })?;
        let connection = connect(&store).map_err(|error| match error {
            Error::Database(cause) => store.cannot_open(cause),
            other => other,
        })?;
        Ok(Writer { store, connection: Mutex::new(connection), _lock: lock })
    }

    /// Returns once all are on disk, or none is, with how many of their spans were new.
    pub fn append<'a>(
        &self,
        batches: impl IntoIterator<Item = &'a Batch>,
        now: Nanos,
    ) -> Result<u64, Error> {
        self.write(|transaction| {
            let insert =
                |batch: &Batch| Ok(batch.spans() * u64::from(batch.insert(transaction, now)?));
            batches.into_iter().map(insert).sum()
        })
    }

    /// A small value that outlives the process.
    pub fn setting<T: FromSql>(&self, key: &str) -> Result<Option<T>, Error> {
        self.store.read(|connection| setting(connection, key))
    }

    pub fn set(&self, key: &str, value: impl ToSql) -> Result<(), Error> {
        self.write(|transaction| set(transaction, key, value))
    }

    pub(crate) fn write<T>(
        &self,
        write: impl FnOnce(&Transaction) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = write(&transaction);
        let outcome = outcome.and_then(|value| Ok(transaction.commit().map(|()| value)?));
        if outcome.is_err() {
            // On a full disk, the room that the log holds may be all there is.
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        outcome
    }
}

fn connect(store: &Store) -> Result<Connection, Error> {
    let connection = Connection::open(&store.file)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if !store.check_version(&connection)? {
        // Before the log is turned on, so that the version is in the file's own header.
        connection.execute_batch(&format!(
            "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT",
            include_str!("schema.sql")
        ))?;
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = OFF",
    )?;
    Ok(connection)
}

pub(crate) fn setting<T: FromSql>(connection: &Connection, key: &str) -> Result<Option<T>, Error> {
    let query = "SELECT value FROM settings WHERE key = ?";
    Ok(connection.query_row(query, [key], |row| row.get(0)).optional()?)
}

pub(crate) fn set(transaction: &Transaction, key: &str, value: impl ToSql) -> Result<(), Error> {
    transaction.execute("REPLACE INTO settings VALUES (?, ?)", (key, value))?;
    Ok(())
}

/// Every row of a query.
pub(crate) fn rows<T>(
    connection: &Connection,
    query: &str,
    parameters: impl rusqlite::Params,
) -> Result<Vec<T>, Error>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    let mut statement = connection.prepare_cached(query)?;
    let rows = statement.query_map(parameters, |row| T::try_from(row))?;
    Ok(rows.collect::<Result<_, _>>()?)
}
