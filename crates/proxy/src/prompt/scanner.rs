//! Finds the model and the prompt in a JSON request as its pieces pass. It holds none of them, so a
//! body of any size takes the same memory. What is not JSON merely gives nothing.

use super::text::{Key, Text};

/// Longer keys and labels are of no interest, or are withheld.
const MAX_WORD_BYTES: usize = 256;
const MAX_DEPTH: u32 = 64;
/// After the tools and the instructions.
const PROMPT_RANK: u8 = 2;

/// The member of the request that is being read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Member {
    Other,
    Model,
    /// One part, or one for each message in it.
    Prompt,
    Part,
}

/// What the string that is being read is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Key,
    Model,
    Role,
    Text,
    None,
}

pub(crate) struct Scanner {
    pub model: Vec<u8>,
    wants_prompt: bool,
    has_stopped: bool,
    depth: u32,
    /// A bit for each depth.
    is_object: u64,
    expects_key: bool,
    member: Member,
    /// Of the values under the last key.
    values: Use,
    string: Option<Use>,
    /// The bytes of an escape that are still to come, and whether the next says how many.
    escape: (usize, bool),
    word: Vec<u8>,
    text: Text,
}

impl Scanner {
    pub(crate) fn new(wants_prompt: bool) -> Scanner {
        Scanner {
            model: Vec::new(),
            wants_prompt,
            has_stopped: false,
            depth: 0,
            is_object: 0,
            expects_key: false,
            member: Member::Other,
            values: Use::None,
            string: None,
            escape: (0, false),
            word: Vec::new(),
            text: Text::default(),
        }
    }

    pub(crate) fn feed(&mut self, mut bytes: &[u8], key: &Key) {
        while let (&[first, ..], false) = (bytes, self.has_stopped) {
            let used = match self.string {
                Some(usage) => self.read_string(usage, bytes, key),
                None => {
                    self.read_token(first);
                    1
                }
            };
            bytes = &bytes[used..];
        }
    }

    pub(super) fn finish(self) -> Option<Text> {
        self.text.finish()
    }

    fn read_token(&mut self, byte: u8) {
        match byte {
            _ if self.depth == 0 && byte != b'{' => self.has_stopped = !byte.is_ascii_whitespace(),
            b'"' => {
                self.string = Some(if self.expects_key { Use::Key } else { self.values });
                self.word.clear();
            }
            b'{' | b'[' => {
                self.depth += 1;
                self.has_stopped = self.depth == MAX_DEPTH;
                self.expects_key = byte == b'{';
                self.is_object = self.is_object << 1 | u64::from(self.expects_key);
                if self.depth == 3 && self.is_object == 0b101 && self.member == Member::Prompt {
                    self.text.begin_part("message", PROMPT_RANK);
                }
            }
            b'}' | b']' => {
                (self.depth, self.is_object) = (self.depth - 1, self.is_object >> 1);
                self.has_stopped = self.depth == 0;
            }
            b',' => self.expects_key = self.is_object & 1 == 1,
            b':' => self.expects_key = false,
            _ => {}
        }
    }

    /// Says how many bytes it took.
    fn read_string(&mut self, usage: Use, bytes: &[u8], key: &Key) -> usize {
        let (len, is_rest) = match (self.escape, memchr::memchr2(b'"', b'\\', bytes)) {
            ((_, true), _) => {
                self.escape = (if bytes[0] == b'u' { 4 } else { 0 }, false);
                (1, true)
            }
            ((left @ 1.., _), _) => {
                self.escape.0 = left.saturating_sub(bytes.len());
                (left.min(bytes.len()), true)
            }
            (_, Some(0)) if bytes[0] == b'"' => {
                self.end_string(usage);
                return 1;
            }
            (_, Some(0)) => {
                self.escape = (0, true);
                // Some writers put one before every slash, as in a model's name.
                if usage != Use::Text {
                    return 1;
                }
                (1, false)
            }
            (_, stop) => (stop.unwrap_or(bytes.len()), false),
        };
        match usage {
            Use::Text => self.text.add(&bytes[..len], is_rest, key),
            Use::None => {}
            _ => self.word.extend_from_slice(&bytes[..len.min(MAX_WORD_BYTES - self.word.len())]),
        }
        len
    }

    fn end_string(&mut self, usage: Use) {
        self.string = None;
        match (usage, &self.word[..]) {
            (Use::Key, _) if self.depth == 1 => self.begin_member(),
            (Use::Key, _) if matches!(self.member, Member::Other | Member::Model) => {
                self.values = Use::None;
            }
            (Use::Key, b"role") if self.depth == 3 => self.values = Use::Role,
            // Images and files would be counted as text.
            (Use::Key, b"type" | b"url" | b"image_url" | b"images" | b"data" | b"file_data") => {
                self.values = Use::None;
            }
            (Use::Key, _) => self.values = Use::Text,
            (Use::Model, model) => self.model = model.to_owned(),
            (Use::Role, b"system" | b"developer") => self.text.rename_part("system message"),
            (Use::Role, b"user") => self.text.rename_part("user message"),
            (Use::Role, b"assistant") => self.text.rename_part("assistant message"),
            (Use::Role, b"tool") => self.text.rename_part("tool message"),
            _ => {}
        }
    }

    fn begin_member(&mut self) {
        let (member, part) = match &self.word[..] {
            b"model" => (Member::Model, None),
            _ if !self.wants_prompt => (Member::Other, None),
            b"tools" => (Member::Part, Some(("list of tools", 0))),
            b"system" | b"instructions" => (Member::Part, Some(("system message", 1))),
            b"messages" | b"input" | b"inputs" | b"prompt" | b"text_input" => {
                (Member::Prompt, Some(("prompt", PROMPT_RANK)))
            }
            _ => (Member::Other, None),
        };
        part.into_iter().for_each(|(name, rank)| self.text.begin_part(name, rank));
        self.member = member;
        self.values = match member {
            Member::Other => Use::None,
            Member::Model => Use::Model,
            Member::Prompt | Member::Part => Use::Text,
        };
    }
}
