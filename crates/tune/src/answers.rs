//! Whether two settings give the same answers to the same requests.

use std::collections::BTreeMap;

use serde_json::Value;
use tailsight_model::stage_names::words;
use tailsight_report::Answers;

/// Where a reply has any of these keys, the rest of it only describes the call.
const ANSWER_KEYS: &str =
    "arguments content embedding embeddings generated_text outputs reasoning_content response text";
/// In any other reply, a key with one of these words may change with a setting.
const INCIDENTAL_WORDS: &str =
    "batch cached created duration elapsed id latency ms pid queue time timing timings worker";
/// Sums of floats depend on their order, and so on threads and batches.
const TOLERANCE: f64 = 1e-3;

/// What each path holds, in order. A stream's texts are joined, since its chunks may be cut anywhere.
type Parts = BTreeMap<String, Part>;

#[derive(Default)]
struct Part {
    text: String,
    numbers: Vec<f64>,
    bytes: Vec<u8>,
}

/// Each round holds the replies to the same requests. What differs among today's own rounds, of
/// which there are at least two, is not compared.
pub fn compare_answers(today: &[Vec<Vec<u8>>], candidate: &[Vec<u8>]) -> Answers {
    let mut verdict = Answers::NotRepeatable;
    for (nth, reply) in candidate.iter().enumerate() {
        let rounds = Vec::from_iter(today.iter().filter_map(|it| it.get(nth)).map(|it| parts(it)));
        let ([first, later @ ..], theirs) = (&rounds[..], parts(reply)) else { continue };
        for (path, part) in first.iter().filter(|_| !later.is_empty()) {
            let is_in = |other: &Parts| other.get(path).is_some_and(|it| it.is_like(part));
            match (later.iter().all(is_in), is_in(&theirs)) {
                (true, false) => return Answers::Different,
                (true, true) => verdict = Answers::Same,
                (false, _) => {}
            }
        }
    }
    verdict
}

fn parts(reply: &[u8]) -> Parts {
    let event =
        |line: &[u8]| serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line)).ok();
    let documents: Vec<Value> = match serde_json::from_slice(reply) {
        Ok(whole) => vec![whole],
        Err(_) if str::from_utf8(reply).is_err() => Vec::new(),
        Err(_) => reply.split(|&byte| byte == b'\n').filter_map(event).collect(),
    };
    if documents.is_empty() {
        return Parts::from([(String::new(), Part { bytes: reply.to_vec(), ..Part::default() })]);
    }
    let mut parts = Parts::new();
    documents.iter().for_each(|it| gather(it, "", &mut parts));
    parts.retain(|_, it| !it.text.is_empty() || !it.numbers.is_empty());
    let is_among = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    // A tensor's name and shape would pass for an answer that stayed the same.
    let is_answer = |path: &str| {
        let last = path.rsplit('/').next().unwrap_or_default();
        is_among(ANSWER_KEYS, last) || path.ends_with("/outputs/data")
    };
    let has_answer = parts.keys().any(|it| is_answer(it));
    parts.retain(|path, _| match has_answer {
        true => is_answer(path),
        false => !words(path).iter().any(|it| is_among(INCIDENTAL_WORDS, it)),
    });
    parts
}

/// The parser bounds the depth.
fn gather(value: &Value, path: &str, parts: &mut Parts) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, it)| gather(it, &format!("{path}/{key}"), parts));
        }
        Value::Array(items) => items.iter().for_each(|it| gather(it, path, parts)),
        Value::Null => {}
        leaf => {
            let part = parts.entry(path.to_owned()).or_default();
            match leaf {
                Value::Number(number) if number.is_f64() => part.numbers.extend(number.as_f64()),
                Value::String(text) => part.text += text,
                exact => part.text += &format!("{exact} "),
            }
        }
    }
}

impl Part {
    fn is_like(&self, other: &Part) -> bool {
        let is_near = |a: f64, b: f64| (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(1.0);
        // Binary tensors come last in a reply. A small integer is no normal float.
        let float = |word: &[u8]| {
            Some(f32::from_le_bytes(word.try_into().ok()?)).filter(|it| it.is_normal())
        };
        let is_binary = str::from_utf8(&self.bytes).is_err();
        let is_same_word = |(a, b): (&[u8], &[u8])| {
            a == b
                || is_binary
                    && float(a).zip(float(b)).is_some_and(|(a, b)| is_near(a.into(), b.into()))
        };
        self.text == other.text
            && (self.numbers.len(), self.bytes.len()) == (other.numbers.len(), other.bytes.len())
            && self.numbers.iter().zip(&other.numbers).all(|(a, b)| is_near(*a, *b))
            && self.bytes.rchunks(4).zip(other.bytes.rchunks(4)).all(is_same_word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare<Reply: AsRef<[u8]>>([first, again, candidate]: [Reply; 3]) -> Answers {
        let round = |reply: Reply| vec![reply.as_ref().to_vec()];
        compare_answers(&[round(first), round(again)], &round(candidate))
    }

    #[test]
    fn a_stream_is_its_text_however_it_was_cut() {
        let stream = |id: u8, pieces: &[&str]| {
            let event = |it| {
                format!(
                    "data: {{\"id\":{id},\"model\":\"m\",\"choices\":[{{\"text\":\"{it}\"}}]}}\n\n"
                )
            };
            pieces.iter().map(event).collect::<String>() + "data: [DONE]\n\n"
        };
        let today = |last| compare([stream(1, &["a", "b"]), stream(2, &["a", "b"]), last]);
        assert_eq!(today(stream(3, &["ab"])), Answers::Same);
        assert_eq!(today(stream(3, &["a"])), Answers::Different);
        assert_eq!(
            compare([stream(1, &["a"]), stream(2, &["b"]), stream(3, &["a"])]),
            Answers::NotRepeatable
        );
    }

    #[test]
    fn rounding_and_what_describes_the_call_are_no_difference() {
        let reply = |score: f64, batch: u8| format!("{{\"score\":{score},\"batch_size\":{batch}}}");
        assert_eq!(compare([reply(0.5, 1), reply(0.5, 1), reply(0.500_01, 4)]), Answers::Same);
        assert_eq!(compare([reply(0.5, 1), reply(0.5, 1), reply(0.6, 1)]), Answers::Different);
        let tensor = |value: f32| [&[0xff][..], &value.to_le_bytes()].concat();
        assert_eq!(compare([0.3, 0.3, 0.300_001].map(tensor)), Answers::Same);
        assert_eq!(compare([0.3, 0.3, 0.4].map(tensor)), Answers::Different);
        assert_eq!(compare(["yes", "yes", "no"]), Answers::Different);
    }
}
