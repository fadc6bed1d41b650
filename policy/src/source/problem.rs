//! Errors in a TOML file, shown with the line that caused them.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

/// A TOML file's name and text.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub file: Arc<str>,
    pub text: Arc<str>,
    line_ends: Arc<[usize]>,
}

/// One error in a [`Document`]. It displays as a compiler's error does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: Arc<str>,
    pub line: usize,
    pub message: String,
    pub help: Option<String>,
    #[serde(skip)]
    span: Range<usize>,
    #[serde(skip)]
    text: Arc<str>,
}

/// A value and where it stands in its file. Only the value counts in comparisons.
#[derive(Clone, Debug, Default)]
pub struct Located<T> {
    pub value: T,
    pub span: Range<usize>,
}

impl Document {
    pub fn new(file: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        Self {
            file: file.into(),
            text: text.into(),
            line_ends: text.match_indices('\n').map(|(end, _)| end).collect(),
        }
    }

    /// Deserializes the text. An unknown key or choice gets a suggestion.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let message = error.message().trim_end();
            // serde words these as "unknown field `x`, expected one of `a`, `b`".
            let mut quoted = message.split('`').skip(1).step_by(2);
            match quoted.next().filter(|_| message.starts_with("unknown ")) {
                Some(found) => {
                    let what = if message.starts_with("unknown field") { "key" } else { "value" };
                    self.problem(span, format!("unknown {what} `{found}`")).suggest(found, quoted)
                }
                None => self.problem(span, message.replace("missing field", "missing key")),
            }
        })
    }

    pub fn problem(&self, span: Range<usize>, message: impl Into<String>) -> Problem {
        let (file, text) = (self.file.clone(), self.text.clone());
        Problem { file, line: self.line(span.start), message: message.into(), help: None, span, text }
    }

    /// The line of a byte offset, counted from 1.
    pub fn line(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|end| *end < offset)
    }
}

impl Problem {
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Offers the closest known name, or else lists them.
    pub fn suggest<S: AsRef<str>>(self, found: &str, known: impl IntoIterator<Item = S>) -> Self {
        const MOST_LISTED: usize = 20;
        let known: Vec<S> = known.into_iter().collect();
        let distance = |name: &S| strsim::osa_distance(&found.to_lowercase(), &name.as_ref().to_lowercase());
        match known.iter().min_by_key(|name| distance(name)) {
            Some(name) if distance(name) <= found.len().div_ceil(3).min(3) => {
                self.help(format!("did you mean `{}`?", name.as_ref()))
            }
            Some(_) if known.len() <= MOST_LISTED => {
                let names: Vec<String> = known.iter().map(|name| format!("`{}`", name.as_ref())).collect();
                self.help(format!("expected one of {}", names.join(", ")))
            }
            _ => self,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snippet = Snippet::source(&*self.text)
            .path(&*self.file)
            .annotation(AnnotationKind::Primary.span(self.span.clone()));
        let report = Level::ERROR
            .primary_title(&self.message)
            .element(snippet)
            .elements(self.help.iter().map(|help| Level::HELP.message(help)));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl std::error::Error for Problem {}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, span: 0..0 }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Located<T> {}

impl<T: Ord> PartialOrd for Located<T> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> Ord for Located<T> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.value.cmp(&other.value)
    }
}

impl<T: std::hash::Hash> std::hash::Hash for Located<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl std::borrow::Borrow<str> for Located<String> {
    fn borrow(&self) -> &str {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { span: spanned.span(), value: spanned.into_inner() })
    }
}

impl<T: schemars::JsonSchema> schemars::JsonSchema for Located<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        T::schema_name()
    }

    fn inline_schema() -> bool {
        T::inline_schema()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        T::json_schema(generator)
    }
}
