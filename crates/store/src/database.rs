//! The store's folder and its SQLite file: opening them, and the one connection that writes.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, OptionalExtension, ToSql, Transaction, TransactionBehavior};
use tailsight_formats::private;
use tailsight_model::Nanos;

use crate::cells::Place;
use crate::disk::Disk;
use crate::{Batch, Error, lost};

/// The setting with the id up to which every batch is in the cells.
pub(crate) const DIGESTED: &str = "digested";
const FILE: &str = "tailsight.db";
const VERSION: u32 = 1;
pub(crate) const PAGE_BYTES: u64 = 8192;
const APPLICATION_ID: u32 = u32::from_be_bytes(*b"TLST");
/// Only a checkpoint or a recovery makes anyone wait.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A store to read. A server may be writing to it meanwhile.
#[derive(Clone)]
pub struct Store {
    file: PathBuf,
    /// Cells among which a reader has met damage, for the upkeep to look at.
    pub(crate) suspects: Arc<Mutex<BTreeSet<Place>>>,
}

impl Store {
    /// `None` unless `path` is a store's folder, or the file in it.
    pub fn at(path: &Path) -> Option<Result<Store, Error>> {
        let file = if path.ends_with(FILE) { path.to_owned() } else { path.join(FILE) };
        file.is_file().then(|| {
            let store = Store { file, suspects: Arc::default() };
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
        read(&connection.map_err(|cause| self.at_opening(cause.into()))?)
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

    fn at_opening(&self, error: Error) -> Error {
        if let Error::Database(cause) = error { self.cannot_open(cause) } else { error }
    }

    fn cannot_open(&self, cause: impl ToString) -> Error {
        Error::Open { path: self.file.clone(), cause: cause.to_string() }
    }
}

/// A store to write to. There is at most one for a folder.
pub struct Writer {
    pub store: Store,
    pub(crate) disk: Disk,
    connection: Mutex<Connection>,
    _lock: File,
}

/// What became of a batch. One that had come before has no spans here.
#[derive(Clone, Copy, Default)]
pub struct Appended {
    pub new_spans: u64,
    /// Their time was sealed, so they are in no figure.
    pub late_spans: u64,
}

/// As the disk fills, intake stops first: digesting is what lets batches be dropped.
#[derive(Clone, Copy)]
pub(crate) enum Growth {
    Intake,
    Upkeep,
    None,
}

impl Writer {
    /// Makes the store if there is none.
    pub fn open(folder: &Path) -> Result<Writer, Error> {
        let store = Store { file: folder.join(FILE), suspects: Arc::default() };
        if store.file.exists() {
            store.check_header()?;
        }
        let lock = private::create_folder(folder)
            .and_then(|()| private::file().open(folder.join(".lock")))
            .map_err(|cause| store.cannot_open(cause))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse { path: folder.to_owned() },
            TryLockError::Error(cause) => store.cannot_open(cause),
        })?;
        make_private(&store.file).map_err(|cause| store.cannot_open(cause))?;
        let disk = Disk::of(folder);
        disk.tend_reserve();
        let connection = connect(&store, &disk).map_err(|error| store.at_opening(error))?;
        Ok(Writer { store, disk, connection: Mutex::new(connection), _lock: lock })
    }

    /// Returns once all are on disk, or none is.
    pub fn append(&self, batches: &[&Batch], now: Nanos) -> Result<Vec<Appended>, Error> {
        let bytes = batches.iter().map(|batch| batch.bytes()).sum();
        self.grow(bytes, Growth::Intake, |transaction| {
            let insert = |batch: &&Batch| match batch.insert(transaction, now)? {
                true => Ok(Appended {
                    new_spans: batch.spans(),
                    late_spans: lost::note_late(transaction, batch)?,
                }),
                false => Ok(Appended::default()),
            };
            batches.iter().map(insert).collect()
        })
    }

    /// Whether the disk has room for more spans.
    pub fn has_room(&self) -> bool {
        self.grow(0, Growth::Intake, |_| Ok(())).is_ok()
    }

    /// A small value that outlives the process.
    pub fn setting<T: FromSql>(&self, key: &str) -> Result<Option<T>, Error> {
        self.store.read(|connection| setting(connection, key))
    }

    pub fn set(&self, key: &str, value: impl ToSql) -> Result<(), Error> {
        self.write(|transaction| set(transaction, key, value))
    }

    /// For a change that adds next to nothing.
    pub(crate) fn write<T>(
        &self,
        write: impl FnOnce(&Transaction) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.grow(0, Growth::None, write)
    }

    pub(crate) fn grow<T>(
        &self,
        bytes: usize,
        growth: Growth,
        write: impl FnOnce(&Transaction) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        // New pages are written to the log, and later into the file. A log whose pages the file has
        // no room for could never be emptied.
        let log =
            || fs::metadata(self.store.file.with_extension("db-wal")).map_or(0, |it| it.len());
        let fits = |margin| self.disk.free() >= log() + 2 * bytes as u64 + margin;
        if !fits(self.disk.reserve) {
            self.disk.tend_reserve();
            empty_log(&connection);
        }
        match growth {
            Growth::Intake if !fits(self.disk.reserve / 2) => return Err(Error::DiskFull),
            Growth::Upkeep if !fits(self.disk.reserve / 8) => return Err(Error::DiskFull),
            _ => {}
        }
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = write(&transaction);
        let outcome = outcome.and_then(|value| Ok(transaction.commit().map(|()| value)?));
        if outcome.is_err() {
            empty_log(&connection);
        }
        outcome
    }
}

/// On a full disk, the room that the log holds may be all there is. It waits for no reader.
fn empty_log(connection: &Connection) {
    let _ = connection.busy_timeout(Duration::ZERO);
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    let _ = connection.busy_timeout(BUSY_TIMEOUT);
}

/// SQLite gives its other files the same mode. One that only a group may read was meant so.
fn make_private(file: &Path) -> std::io::Result<()> {
    let _file = private::file().open(file)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        if _file.metadata()?.permissions().mode() & 0o007 != 0 {
            let _ = _file.set_permissions(fs::Permissions::from_mode(0o600));
        }
    }
    Ok(())
}

fn connect(store: &Store, disk: &Disk) -> Result<Connection, Error> {
    let connection = Connection::open(&store.file)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if !store.check_version(&connection)? {
        // Before the log is turned on, so that the version is in the file's own header.
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT",
            include_str!("schema.sql")
        ))?;
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = OFF",
    )?;
    connection.pragma_update(None, "wal_autocheckpoint", (disk.reserve / 2 / PAGE_BYTES) as u32)?;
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
