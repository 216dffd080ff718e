//! Writes a recording's folder, so that it can be read whenever the writer is killed. Nothing is
//! buffered here: logs get whole records, and other files appear by a rename.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tailsight_formats::{Manifest, OtlpEncoding, private, write_otlp_export};
use tailsight_model::privacy::kept_name;
use tailsight_net::{Endpoint, distinct};

use crate::Error;
use crate::receiver::Export;
use crate::scraper::Scrape;

const MANIFEST: &str = "manifest.json";
/// File systems allow 255 bytes, and the name is shown in reports.
const MAX_TARGET_CHARS: usize = 80;

pub(crate) struct Folder {
    root: PathBuf,
    json_traces: Log,
    protobuf_traces: Log,
    gpu: Log,
    /// Otherwise the privacy rule decides what is written of traces and scrapes.
    pub keeps_content: bool,
}

impl Folder {
    pub(crate) fn create(
        root: &Path,
        manifest: &Manifest,
        keeps_content: bool,
    ) -> Result<Folder, Error> {
        let mut entries =
            private::create_folder(root).and_then(|()| fs::read_dir(root)).at(root)?;
        // Of two recorders that start at once, only one can create the manifest.
        let claim = match entries.next() {
            Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
            None => private::file().create_new(true).open(root.join(MANIFEST)),
        };
        if claim.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
            return Err(Error::FolderInUse { path: root.to_owned() });
        }
        claim.at(root)?;
        let log = |name| Log { path: root.join(name), file: Mutex::default() };
        let folder = Folder {
            root: root.to_owned(),
            json_traces: log("traces.jsonl"),
            protobuf_traces: log("traces.pb"),
            gpu: log("gpu.prom"),
            keeps_content,
        };
        folder.write_manifest(manifest)?;
        Ok(folder)
    }

    pub(crate) fn write_manifest(&self, manifest: &Manifest) -> Result<(), Error> {
        let json = serde_json::to_string_pretty(manifest).map_err(io::Error::from).at(&self.root)?;
        write_whole(&self.root, MANIFEST, format!("{json}\n").as_bytes())
    }

    /// As the collector's file exporter does: JSON by the line, protobuf after its length.
    pub(crate) fn add_traces(&self, export: &Export) -> Result<(), Error> {
        let body: Cow<[u8]> = match self.keeps_content {
            true => export.body.into(),
            false => write_otlp_export(export.read, export.encoding).into(),
        };
        match export.encoding {
            OtlpEncoding::Json => {
                // Valid JSON has line breaks only between its tokens.
                let mut line = body.trim_ascii().to_vec();
                line.retain(|byte| !matches!(byte, b'\n' | b'\r'));
                line.push(b'\n');
                self.json_traces.append(&line)
            }
            OtlpEncoding::Protobuf => {
                let len = (body.len() as u32).to_be_bytes();
                self.protobuf_traces.append(&[&len, &body[..]].concat())
            }
        }
    }

    pub(crate) fn add_scrape(&self, target: &str, scrape: &Scrape) -> Result<(), Error> {
        let folder = self.root.join("metrics").join(target);
        private::create_folder(&folder).at(&folder)?;
        write_whole(&folder, &scrape.file_name(), &scrape.text_to_keep(self.keeps_content))
    }

    pub(crate) fn add_gpu_text(&self, text: &str) -> Result<(), Error> {
        self.gpu.append(text.as_bytes())
    }

    /// Frees a folder that holds only the manifest, so that the same command can be run again.
    pub(crate) fn remove_if_unused(&self) {
        if fs::read_dir(&self.root).is_ok_and(|entries| entries.count() == 1) {
            let _ = fs::remove_file(self.root.join(MANIFEST));
        }
    }
}

/// Each distinct target, by the name under which its scrapes are kept.
pub fn name_targets(endpoints: Vec<Endpoint>) -> BTreeMap<String, Endpoint> {
    let mut targets = BTreeMap::<String, Endpoint>::new();
    for endpoint in distinct(endpoints) {
        let name = target_name(&kept_name(endpoint.name()), |name| targets.contains_key(name));
        targets.insert(name, endpoint);
    }
    targets
}

/// A name for the folder of `url`'s scrapes, such as `pod-a_8002`, that `is_taken` does not know.
fn target_name(url: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let address = url.split_once("://").map_or(url, |(_, address)| address);
    let address = address.strip_suffix("/metrics").unwrap_or(address);
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '.' || c == '-' { c } else { '_' };
    let stem: String =
        address.trim_start_matches('.').chars().take(MAX_TARGET_CHARS).map(safe).collect();
    let mut name = stem.clone();
    for nth in 2.. {
        if !is_taken(&name) {
            break;
        }
        name = format!("{stem}_{nth}");
    }
    name
}

/// Readers pass over hidden files, so they never see half of this one.
fn write_whole(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    let (partial, path) = (folder.join(".partial"), folder.join(name));
    private::write(&partial, bytes).and_then(|()| fs::rename(&partial, &path)).at(&path)
}

/// A file of records, which is created with its first.
struct Log {
    path: PathBuf,
    file: Mutex<Option<File>>,
}

impl Log {
    fn append(&self, record: &[u8]) -> Result<(), Error> {
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || private::file().append(true).open(&self.path);
        let mut file = slot.take().map_or_else(open, Ok).at(&self.path)?;
        let whole_len = file.metadata().at(&self.path)?.len();
        // A full disk takes half a record, which would spoil the next.
        file.write_all(record).inspect_err(|_| drop(file.set_len(whole_len))).at(&self.path)?;
        *slot = Some(file);
        Ok(())
    }
}

trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Write { path: path.to_owned(), cause })
    }
}
