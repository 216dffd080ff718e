//! The Chrome trace events that PyTorch's profiler (Kineto) and ONNX Runtime write.

use memchr::memmem;
use tailsight_model::profile::{DeviceWork, HostEvent, HostKind, Profile};
use tailsight_model::time::Unit;
use tailsight_model::{Nanos, Recording, Repair, SpanId, Sym};

use crate::chunks::{Chunk, map_chunks};
use crate::format::Format;
use crate::input::Input;
use crate::json::members::has_member;
use crate::json::{Cursor, Elements, Parsed, Scalar, first_record};
use crate::{ReadError, ReadOptions};

const ENVELOPE: &[&str] = &["traceEvents"];

pub(crate) const KINETO: Format = Format {
    name: "PyTorch profile",
    recognises: |head| {
        head.trim_ascii_start().starts_with(b"{")
            && first_record(Cursor::new(head, 0), ENVELOPE).0 == 2
    },
    read,
};

pub(crate) const ONNX_RUNTIME: Format = Format {
    name: "ONNX Runtime profile",
    recognises: |head| {
        head.trim_ascii_start().starts_with(b"[")
            && has_member(head, "ph", &["\"X\""])
            && ["\"Session\"", "\"Node\""].iter().any(|it| has_member(head, "cat", &[it]))
    },
    read,
};

/// What one chunk of the file holds.
#[derive(Default)]
struct Piece {
    profile: Profile,
    origin: Option<Nanos>,
    /// Each with its place in the file.
    faults: Vec<(Repair, String)>,
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let (mut cutter, source) = (Elements::new(input.head(), ENVELOPE), input.source);
    let (mut profile, mut origin) = (Profile::default(), None);
    map_chunks(input, &mut cutter, parse, |piece| {
        origin = origin.or(piece.origin);
        absorb(&mut profile, piece.profile);
        for (repair, place) in piece.faults {
            recording.log.repaired(repair, source, || match repair {
                Repair::CutShort => format!(
                    "the file ends inside the event at {place}. Copy it again to get the rest"
                ),
                Repair::Untimed => {
                    format!("{place}: this event has no possible ts and dur, and was skipped")
                }
                _ => format!("{place}: not valid JSON, so this event was skipped"),
            });
        }
    })?;
    if cutter.is_left_open() {
        recording.log.repaired(Repair::CutShort, source, || {
            "the file ends before its closing bracket. Copy it again to get the rest".to_owned()
        });
    }
    super::set_origin(&mut profile, origin.unwrap_or(0));
    let remedy = "Of Chrome's trace format, Tailsight reads what torch.profiler and ONNX Runtime \
                  write. Run the model while the profiler is on";
    super::keep(input, [profile], remedy, recording)
}

fn absorb(profile: &mut Profile, piece: Profile) {
    let names = profile.strings.absorb(&piece.strings);
    let name = |own: Sym| names[own.index()];
    profile.host.extend(piece.host.iter().map(|it| HostEvent { name: name(it.name), ..*it }));
    profile.work.extend(piece.work.iter().map(|it| DeviceWork { name: name(it.name), ..*it }));
    profile.device_names.extend(piece.device_names);
    profile.rank = profile.rank.or(piece.rank);
}

fn parse(chunk: &Chunk) -> Piece {
    let (mut piece, mut done) = (Piece::default(), 0);
    for record in &chunk.records {
        piece.read_header(&chunk.bytes[done..record.start]);
        done = record.end;
        let mut cursor = Cursor::new(&chunk.bytes[..record.end], record.start);
        let fault = match Event::read(&mut cursor) {
            Ok(event) => event.add_to(&mut piece.profile).err(),
            Err(_) if chunk.is_last && record.end == chunk.bytes.len() => Some(Repair::CutShort),
            Err(_) => Some(Repair::BadRecord),
        };
        if let Some(repair) = fault {
            // Finding a line takes a pass over the chunk, and only the first few are shown.
            let place = (piece.faults.len() < 10).then(|| chunk.place(record.start));
            piece.faults.push((repair, place.unwrap_or_default()));
        }
    }
    piece.read_header(&chunk.bytes[done..]);
    piece
}

impl Piece {
    /// The document's own members lie between the records, before the events or after them.
    fn read_header(&mut self, text: &[u8]) {
        let number = |key: &str| {
            let mut cursor = Cursor::new(text, memmem::find(text, key.as_bytes())?);
            cursor.key().ok()?;
            cursor.scalar().ok()?.int()
        };
        if memchr::memchr(b'"', text).is_some() {
            self.origin = self.origin.or(number("\"baseTimeNanoseconds\""));
            self.profile.rank =
                self.profile.rank.or(number("\"rank\"").and_then(|it| it.try_into().ok()));
        }
    }
}

struct Event<'a> {
    phase: Scalar<'a>,
    category: Scalar<'a>,
    name: Scalar<'a>,
    process: Scalar<'a>,
    thread: Scalar<'a>,
    start: Scalar<'a>,
    length: Scalar<'a>,
    /// The type of an ONNX Runtime node.
    operator: Scalar<'a>,
    device: Option<i64>,
    correlation: u64,
    input_sizes: [u32; 2],
    /// It is no event, but one of `deviceProperties`.
    describes_device: bool,
}

impl<'a> Event<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Parsed<Event<'a>> {
        let [phase, category, name, process, thread, start, length, operator] =
            [const { Scalar::Null }; 8];
        let mut event = Event {
            phase,
            category,
            name,
            process,
            thread,
            start,
            length,
            operator,
            device: None,
            correlation: 0,
            input_sizes: [0; 2],
            describes_device: false,
        };
        cursor.object(|cursor, key| {
            match key {
                b"ph" => event.phase = cursor.scalar()?,
                b"cat" => event.category = cursor.scalar()?,
                b"name" => event.name = cursor.scalar()?,
                b"pid" | b"id" => event.process = cursor.scalar()?,
                b"tid" => event.thread = cursor.scalar()?,
                b"ts" => event.start = cursor.scalar()?,
                b"dur" => event.length = cursor.scalar()?,
                b"args" => cursor.object(|cursor, key| event.read_argument(cursor, key))?,
                _ => {
                    event.describes_device |= key == b"totalGlobalMem";
                    cursor.skip()?;
                }
            }
            Ok(())
        })?;
        Ok(event)
    }

    fn read_argument(&mut self, cursor: &mut Cursor<'a>, key: &[u8]) -> Parsed {
        match key {
            b"correlation" => self.correlation = cursor.scalar()?.int().unwrap_or(0) as u64,
            b"device" => self.device = cursor.scalar()?.int(),
            b"op_name" => self.operator = cursor.scalar()?,
            b"Input Dims" | b"Input dims" | b"input_type_shape" => {
                let mut sizes = self.input_sizes.iter_mut();
                cursor.array(|cursor| match sizes.next() {
                    Some(size) => elements(cursor).map(|count| *size = count),
                    None => cursor.skip(),
                })?;
            }
            _ => cursor.skip()?,
        }
        Ok(())
    }

    fn add_to(self, profile: &mut Profile) -> Result<(), Repair> {
        let device =
            self.device.or(self.process.int()).and_then(|it| it.try_into().ok()).unwrap_or(0);
        let name = self.name.bytes();
        if self.describes_device {
            profile.device_names.insert(device, String::from_utf8_lossy(name).into_owned());
        }
        if self.phase.bytes() != b"X" {
            return Ok(());
        }
        // The capitalised ones are those of Kineto until 2022, and of ONNX Runtime.
        let (kind, is_copy) = match self.category.bytes() {
            b"cpu_op" | b"Operator" => (Some(HostKind::Operator), false),
            b"Node" if name.ends_with(b"_kernel_time") => (Some(HostKind::Operator), false),
            b"python_function" => (Some(HostKind::Frame), false),
            b"user_annotation" => (Some(HostKind::Annotation), false),
            b"Session" if name == b"model_run" => (Some(HostKind::Annotation), false),
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"mtia_runtime" | b"xpu_runtime" => {
                (Some(HostKind::Call), false)
            }
            b"overhead" => (Some(HostKind::Overhead), false),
            b"kernel" | b"Kernel" | b"gpu_memset" | b"Memset" => (None, false),
            b"gpu_memcpy" | b"Memcpy" => (None, true),
            b"mtia_ccp_events" => (None, name.starts_with(b"dma")),
            _ => return Ok(()),
        };
        let [start, length] = [&self.start, &self.length].map(|it| it.nanos(Unit::Microseconds));
        let (start, end) = super::times(start, length).ok_or(Repair::Untimed)?;
        let name = match name.strip_suffix(b"_kernel_time") {
            Some(node) => {
                profile.strings.intern_bytes(&[node, b" (", self.operator.bytes(), b")"].concat())
            }
            None => profile.strings.intern_bytes(name),
        };
        let Event { correlation, input_sizes, .. } = self;
        match kind {
            Some(kind) => {
                let thread = self
                    .thread
                    .int()
                    .map_or_else(|| SpanId::hashed(self.thread.bytes()).0 as u32, |it| it as u32);
                profile.host.push(HostEvent {
                    start,
                    end,
                    name,
                    thread,
                    kind,
                    correlation,
                    input_sizes,
                });
            }
            None => {
                profile.work.push(DeviceWork { start, end, name, device, is_copy, correlation })
            }
        }
        Ok(())
    }
}

/// Of a shape such as `[2, 3]`, or `{"float": [2, 3]}`. Zero for a scalar or a list of tensors.
fn elements(cursor: &mut Cursor) -> Parsed<u32> {
    let mut count = None;
    let mut multiply = |cursor: &mut Cursor| {
        cursor.array(|cursor| {
            let length = cursor.scalar()?.int().and_then(|it| it.try_into().ok()).unwrap_or(0);
            count = Some(count.unwrap_or(1u32).saturating_mul(length));
            Ok(())
        })
    };
    match cursor.peek() {
        Some(b'{') => cursor.object(|cursor, _| multiply(cursor))?,
        _ => multiply(cursor)?,
    }
    Ok(count.unwrap_or(0))
}
