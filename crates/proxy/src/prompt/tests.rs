use serde_json::{Value, json};

use super::*;

/// Text that shares nothing with that of another seed.
fn prose(seed: u64, chars: usize) -> String {
    (0..chars)
        .map(|nth| b"etaoin shrdlu "[splitmix(seed, nth as u64) as usize % 14] as char)
        .collect()
}

fn chat(system: &str, user: &str) -> Value {
    json!({"model": "m", "messages": [
        {"role": "system", "content": system}, {"role": "user", "content": [{"type": "text", "text": user}]}
    ]})
}

/// Of the last, which must not depend on how the bodies are cut.
fn last(bodies: &[Value]) -> Option<Prefix> {
    let [whole, bytewise] = [usize::MAX, 1].map(|piece| {
        let (mut prefixes, mut found) = (Prefixes::new(7), None);
        for (serial, body) in (0..).zip(bodies) {
            let mut scanner = Scanner::new(true);
            body.to_string()
                .as_bytes()
                .chunks(piece)
                .for_each(|it| scanner.feed(it, prefixes.key()));
            found = prefixes.compare(scanner, serial);
        }
        found
    });
    assert_eq!(whole, bytewise);
    whole
}

#[test]
fn a_time_at_the_head_is_found_with_the_text_that_it_spoils() {
    for rules in [prose(1, 2000), "Be brief, \"kind\" and é.\n".repeat(80)] {
        let at = |time: &str, seed| {
            chat(
                &format!("You are the helper of a shop. It is now {time}. {rules}"),
                &prose(seed, 100),
            )
        };
        let found = last(&[at("9:30:00", 2), at("10:31:07", 3)]).unwrap();
        assert_eq!((found.departure, found.like), (Some(("system message", 40)), Some(0)));
        assert!((1700..2000).contains(&found.repeated), "{found:?}");
    }
}

#[test]
fn a_shared_beginning_or_a_conversation_repeats_nothing_after_it() {
    let rules = prose(1, 2000);
    let found = last(&[chat(&rules, &prose(2, 500)), chat(&rules, &prose(3, 500))]).unwrap();
    let departure = Some(("user message", 0));
    assert_eq!(found, Prefix { chars: 2500, shared: 2000, like: Some(0), departure, repeated: 0 });

    let (first, other) = (chat(&rules, "Why?"), chat(&rules, "How?"));
    let mut second = first.clone();
    second["messages"]
        .as_array_mut()
        .unwrap()
        .push(json!({"content": prose(4, 300), "role": "assistant"}));
    let found = last(&[other, first, second]).unwrap();
    assert_eq!((found.shared, found.like, found.repeated), (2004, Some(1), 0));
}

#[test]
fn a_text_that_repeats_only_itself_or_goes_to_another_model_shares_nothing() {
    let body = |model: &str, text: &str| json!({"prompt": text, "model": model});
    assert_eq!(last(&[body("a", &"again and ".repeat(300))]).unwrap().repeated, 0);
    assert_eq!(last(&[body("a", &prose(1, 99)), body("b", &prose(1, 99))]).unwrap().shared, 0);
}

#[test]
fn instructions_come_first_and_images_and_settings_are_no_text() {
    let body = |user: &str| {
        let content = json!([{"image_url": prose(5, 900)}, {"text": user}]);
        json!({"input": [{"role": "user", "content": content}], "instructions": prose(1, 64), "stop": ["x"]})
    };
    let found = last(&[body("one"), body("two")]).unwrap();
    assert_eq!((found.chars, found.shared), (67, 64));
    for other in [json!([{"prompt": "x"}]), json!({"options": {"prompt": "x"}}), json!("prompt")] {
        assert_eq!(last(&[other]), None);
    }
}
