//! A program's own lines, without the colours and prefixes that its log gathered on the way.

use std::io::{self, BufRead, BufReader, Read};

use memchr::{memchr, memchr2, memmem};

use super::stamps::{clock_len, is_clock};
use crate::json::Cursor;
use crate::limits::MAX_RECORD_BYTES;

const ESCAPE: u8 = 0x1b;
/// Text that was copied from a web page has it for spaces.
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

/// Empty where the line's prefix does not say.
#[derive(Default)]
pub(super) struct Line<'a> {
    /// With its prefix, and without colours.
    pub whole: &'a [u8],
    /// Without what is certainly a prefix.
    pub own: &'a [u8],
    /// Also without a time that may be the program's own.
    pub text: &'a [u8],
    pub time: &'a [u8],
    pub pod: &'a [u8],
    pub host: &'a [u8],
}

/// Holds the text of a line that had to be rewritten.
#[derive(Default)]
pub(super) struct Unwrapper {
    /// The text, time and host of a line that came inside JSON.
    members: [Vec<u8>; 3],
    plain: Vec<u8>,
}

/// Each line, and where it starts.
pub(super) fn lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]);
    ends.filter_map(move |end| {
        let line = (start, &bytes[start..end]);
        start = end + 1;
        (!line.1.is_empty()).then_some(line)
    })
}

pub(super) fn last_line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memrchr2(b'\n', b'\r', bytes).map(|at| at + 1)
}

impl Unwrapper {
    #[inline]
    pub(super) fn unwrap<'a>(&'a mut self, mut text: &'a [u8]) -> Line<'a> {
        let mut line = Line::default();
        if text.starts_with(b"{") && read_envelope(text, &mut self.members) {
            let [inner, time, host] = &self.members;
            (text, line.time, line.host) = (inner, time, host);
        }
        if memchr2(ESCAPE, NO_BREAK_SPACE[0], text).is_some() {
            make_plain(text, &mut self.plain);
            text = &self.plain;
        }
        line.whole = text.trim_ascii_end();
        line.text = line.whole;
        line.take_pod();
        line.own = line.text;
        line.take_time();
        line
    }
}

impl<'a> Line<'a> {
    /// `kubectl logs --prefix` writes `[pod/NAME/CONTAINER] `, and Compose `NAME  | `.
    #[inline]
    fn take_pod(&mut self) {
        let (first, rest) = first_word(self.text);
        if let Some(path) = first.strip_prefix(b"[pod/") {
            (self.pod, self.text) = (path.split(|&it| it == b'/').next().unwrap_or(path), rest);
        } else if let Some(rest) = rest.strip_prefix(b"| ").filter(|_| !first.contains(&b':')) {
            (self.pod, self.text) = (first, rest);
        }
    }

    /// That of `--timestamps`, of a container runtime's file, or of journald.
    #[inline]
    fn take_time(&mut self) {
        let date_len = match self.text {
            [_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..] => 11,
            [b'A'..=b'Z', _, _, b' ', _, _, b' ', ..] => 7,
            _ => return,
        };
        let Some(clock) = self.text.get(date_len..).filter(|clock| is_clock(clock)) else { return };
        let (time, rest) = self.text.split_at(date_len + clock_len(clock));
        let Some(rest) = rest.strip_prefix(b" ") else { return };
        let (first, after_first) = first_word(rest);
        let (second, after_second) = first_word(after_first);
        let text = match (first, second) {
            (b"stdout" | b"stderr", b"F" | b"P") => after_second,
            (_, [.., b'0'..=b'9', b']', b':']) => {
                self.host = first;
                after_second
            }
            // Container runtimes write nine decimals, and few programs do.
            _ if time.iter().skip(20).take_while(|it| it.is_ascii_digit()).count() == 9 => rest,
            _ => {
                (self.time, self.text) = (time, rest);
                return;
            }
        };
        (self.time, self.own, self.text) = (time, text, text);
    }
}

#[inline]
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(memchr(b' ', text).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

/// Docker's `json-file`, and `journalctl -o json`.
#[cold]
fn read_envelope(line: &[u8], members: &mut [Vec<u8>; 3]) -> bool {
    if !line.starts_with(b"{\"log\":") && memmem::find(line, b"\"__REALTIME_TIMESTAMP\"").is_none()
    {
        return false;
    }
    members.iter_mut().for_each(Vec::clear);
    let read = Cursor::new(line, 0).object(|cursor, key| {
        let member = match key {
            b"log" | b"MESSAGE" => &mut members[0],
            b"time" | b"__REALTIME_TIMESTAMP" => &mut members[1],
            b"_HOSTNAME" => &mut members[2],
            _ => return cursor.skip(),
        };
        // journald writes text with colours in it as a list of bytes.
        if cursor.peek() == Some(b'[') {
            return cursor
                .array(|it| it.scalar().map(|it| member.extend(it.int().map(|n| n as u8))));
        }
        cursor.scalar().map(|value| member.extend_from_slice(value.bytes()))
    });
    read.is_ok()
}

fn make_plain(mut text: &[u8], plain: &mut Vec<u8>) {
    plain.clear();
    while let Some(at) = memchr(ESCAPE, text) {
        plain.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        if let Some(code) = text.strip_prefix(b"[") {
            let last = code.iter().position(|byte| (b'@'..=b'~').contains(byte));
            text = last.map_or(&[], |last| &code[last + 1..]);
        }
    }
    plain.extend_from_slice(text);
    let mut from = 0;
    while let Some(at) = memmem::find(&plain[from..], NO_BREAK_SPACE).map(|at| from + at) {
        (plain[at], plain[at + 1], from) = (b' ', 0xff, at + 2);
    }
    // UTF-8 never has this byte, so it can mark what goes.
    if from > 0 {
        plain.retain(|&byte| byte != 0xff);
    }
}

/// The JSON that is left of each line without its prefix, with the pod or host put into it. Any
/// other line becomes an empty one, so that lines keep their numbers.
pub(super) struct JsonOfLines<R> {
    lines: BufReader<R>,
    unwrapper: Unwrapper,
    raw: Vec<u8>,
    json: io::Cursor<Vec<u8>>,
    pub has_prefixes: bool,
}

impl<R: Read> JsonOfLines<R> {
    pub(super) fn new(bytes: R) -> JsonOfLines<R> {
        JsonOfLines {
            lines: BufReader::new(bytes),
            unwrapper: Unwrapper::default(),
            raw: Vec::new(),
            json: io::Cursor::default(),
            has_prefixes: false,
        }
    }

    fn next_line(&mut self) -> io::Result<()> {
        self.raw.clear();
        self.json.set_position(0);
        let json = self.json.get_mut();
        json.clear();
        (&mut self.lines).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut self.raw)?;
        let line = self.unwrapper.unwrap(&self.raw);
        // A streamed reply, saved as it came.
        let text = line.text.strip_prefix(b"data: ").unwrap_or(line.text);
        if let Some(members) = text.strip_prefix(b"{").filter(|it| it.starts_with(b"\"")) {
            self.has_prefixes |= text.len() < self.raw.trim_ascii().len();
            json.push(b'{');
            for (key, name) in [("pod", line.pod), ("hostname", line.host)] {
                if !name.is_empty() {
                    let name = serde_json::Value::from(String::from_utf8_lossy(name));
                    json.extend(format!("\"{key}\":{name},").bytes());
                }
            }
            json.extend_from_slice(members);
        }
        json.extend(self.raw.last().filter(|&&byte| byte == b'\n'));
        Ok(())
    }
}

impl<R: Read> Read for JsonOfLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.json.position() == self.json.get_ref().len() as u64 {
            self.next_line()?;
        }
        self.json.read(buffer)
    }
}
