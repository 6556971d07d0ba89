//! How sure a model is of an answer: by its tokens' probabilities where the server gives those, and else by its own word.

use std::ops::Range;

use indexmap::IndexMap;
use muster_llm::TokenLogprob;
use serde_json::{Value, value::RawValue};

use super::form::{Answer, input_key};

/// From 0 to 1, for each of `inputs`, or with `None` for the whole output.
pub fn confidences(answer: &Answer, tokens: &[TokenLogprob], inputs: Option<usize>) -> Vec<f64> {
    let output = answer.output();
    let by_key: IndexMap<String, &RawValue> = serde_json::from_str(output).unwrap_or_default();
    let of_input = |position: usize| {
        let json = if inputs.is_some() { by_key.get(&input_key(position))?.get() } else { output };
        probability(tokens, output, json).or_else(|| stated(&answer.confidence, position))
    };
    (0..inputs.unwrap_or(1)).map(|position| of_input(position).unwrap_or(0.0)).collect()
}

fn stated(confidence: &Value, position: usize) -> Option<f64> {
    let own = confidence.get(position).or(confidence.get(input_key(position))).unwrap_or(confidence).as_f64()?;
    // Some models give a percentage, whatever they are asked for.
    Some(if own > 1.0 { own / 100.0 } else { own })
}

/// That of the values in `json`, which is a slice of `output`. Keys and punctuation say nothing of the answer.
fn probability(tokens: &[TokenLogprob], output: &str, json: &str) -> Option<f64> {
    let written: Vec<u8> = tokens.iter().flat_map(|token| token.bytes.iter().copied()).collect();
    let output_start = written.windows(output.len()).rposition(|window| window == output.as_bytes())?;
    let place = |value: &str| -> Range<usize> {
        let start = output_start + value.as_ptr().addr() - output.as_ptr().addr();
        start..start + value.len()
    };
    let places: Vec<Range<usize>> = values(json).into_iter().map(place).collect();
    let mut start = 0;
    let mut sum = 0.0;
    for token in tokens {
        let end = start + token.bytes.len();
        if places.iter().any(|place| place.start < end && start < place.end) {
            sum += token.logprob;
        }
        start = end;
    }
    Some(sum.exp())
}

/// The slices of `json` that hold its texts, numbers and the like. An empty list is a value too.
fn values(json: &str) -> Vec<&str> {
    let fields = serde_json::from_str::<IndexMap<String, &RawValue>>(json).map(|fields| fields.into_values().collect());
    let parts: Vec<&RawValue> = fields.or_else(|_| serde_json::from_str(json)).unwrap_or_default();
    if !parts.is_empty() {
        return parts.into_iter().flat_map(|part| values(part.get())).collect();
    }
    let unquoted = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    vec![unquoted.filter(|text| !text.is_empty()).unwrap_or(json)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(pieces: &[(&str, f64)]) -> Vec<TokenLogprob> {
        pieces
            .iter()
            .map(|(text, chance)| TokenLogprob { bytes: text.as_bytes().into(), logprob: chance.ln() })
            .collect()
    }

    fn percents(text: &str, tokens: &[TokenLogprob], inputs: Option<usize>) -> Vec<f64> {
        let all = confidences(&serde_json::from_str(text).unwrap(), tokens, inputs);
        all.into_iter().map(|confidence| (confidence * 100.0).round()).collect()
    }

    #[test]
    fn each_input_has_the_probability_of_its_own_values_alone() {
        let pieces = [
            (r#"{"output": {"input_1": {"team": ""#, 0.1),
            ("car", 0.5),
            ("ds", 0.8),
            (r#""}, "input_2": {"team":"#, 0.1),
            (r#" "loans"#, 0.9),
            (r#""}}, "confidence": [1, 1]}"#, 0.1),
        ];
        let text: String = pieces.iter().map(|(text, _)| *text).collect();
        assert_eq!(percents(&text, &tokens(&pieces), Some(2)), [40.0, 90.0]);
    }

    #[test]
    fn with_no_probabilities_the_models_word_counts_and_silence_is_no_confidence() {
        let batch = r#"{"output": {"input_1": 1, "input_2": 2, "input_3": 3}, "confidence": [0.7, 85]}"#;
        assert_eq!(percents(batch, &[], Some(3)), [70.0, 85.0, 0.0]);
        assert_eq!(percents(r#"{"output": 1, "confidence": 0.6}"#, &tokens(&[("other", 1.0)]), None), [60.0]);
        assert_eq!(percents(r#"{"output": 1, "confidence": "high"}"#, &[], None), [0.0]);
    }
}
