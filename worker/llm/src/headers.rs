//! What a provider's headers say about its rate limits.

use std::time::{Duration, SystemTime};

use muster_types::wire::{AnnouncedLimit, Unit};
use reqwest::header::HeaderMap;

const UNITS: [(Unit, &str); 4] = [
    (Unit::Requests, "requests"),
    (Unit::Tokens, "tokens"),
    (Unit::InputTokens, "input-tokens"),
    (Unit::OutputTokens, "output-tokens"),
];

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn seconds(text: &str, unit: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok()
}

fn until(moment: SystemTime) -> Duration {
    moment.duration_since(SystemTime::now()).unwrap_or_default()
}

/// The wait that a provider asks for, in the order that the vendors' own clients read it.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let after = text(headers, "retry-after");
    text(headers, "retry-after-ms")
        .and_then(|text| seconds(text, 0.001))
        .or_else(|| seconds(after?, 1.0))
        .or_else(|| httpdate::parse_http_date(after?).ok().map(until))
}

/// OpenAI gives a reset as a duration such as `6m0s`, Anthropic as a time, and some gateways as seconds.
pub fn announced_limits(headers: &HeaderMap) -> impl Iterator<Item = AnnouncedLimit> {
    let has_any = headers.keys().any(|name| name.as_str().contains("-ratelimit-"));
    UNITS.into_iter().filter(move |_| has_any).filter_map(|(unit, word)| {
        let field = |field: &str| {
            text(headers, &format!("x-ratelimit-{field}-{word}"))
                .or_else(|| text(headers, &format!("anthropic-ratelimit-{word}-{field}")))
        };
        let resets_in = field("reset").and_then(|reset| {
            seconds(reset, 1.0)
                .or_else(|| humantime::parse_duration(reset).ok())
                .or_else(|| humantime::parse_rfc3339_weak(reset).ok().map(until))
        });
        let limit = field("limit").and_then(|limit| limit.parse().ok());
        // A limit of 0 is how some gateways say that there is none.
        (limit != Some(0)).then_some(AnnouncedLimit {
            unit,
            limit,
            remaining: field("remaining")?.parse().ok()?,
            resets_in,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_vendors_headers_are_read() {
        let headers: HeaderMap = [
            ("x-ratelimit-limit-requests", "500"),
            ("x-ratelimit-remaining-requests", "499"),
            ("x-ratelimit-reset-requests", "1m2.5s"),
            ("x-ratelimit-remaining-tokens", "-1"),
            ("anthropic-ratelimit-output-tokens-remaining", "8000"),
            ("anthropic-ratelimit-output-tokens-reset", "2001-01-01T00:00:00Z"),
            ("retry-after", "1.5"),
        ]
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
        let expected = [
            AnnouncedLimit {
                unit: Unit::Requests,
                limit: Some(500),
                remaining: 499,
                resets_in: Some(Duration::from_millis(62_500)),
            },
            AnnouncedLimit { unit: Unit::OutputTokens, limit: None, remaining: 8000, resets_in: Some(Duration::ZERO) },
        ];
        assert_eq!(announced_limits(&headers).collect::<Vec<_>>(), expected);
        assert_eq!(retry_after(&headers), Some(Duration::from_millis(1500)));
    }
}
