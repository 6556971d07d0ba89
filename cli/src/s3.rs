//! Files in S3, or in a store that speaks its protocol. Only this command reads and writes them, so no worker needs a key.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use muster_types::{
    pattern::{Pattern, S3},
    text,
};
use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    buffered::BufWriter,
    path::Path as Key,
};
use tokio::io::AsyncWriteExt;

const REMEDY: &str = "check the address, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL";

#[derive(Clone)]
pub struct Bucket {
    /// Such as `s3://bucket/`.
    prefix: String,
    store: Arc<dyn ObjectStore>,
}

impl Bucket {
    /// That of `address`, with the keys that the environment gives.
    pub fn of(address: &str) -> Result<Self> {
        let name = address.trim_start_matches(S3).split('/').next().unwrap_or_default();
        ensure!(
            !matches!(name, "" | ".") && !Pattern::has_wildcard(name),
            "`{address}` names no bucket; write it like s3://bucket/folder/*.pdf"
        );
        muster_service::choose_tls();
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
        let setting = |key| builder.get_config_value(&key).filter(|value| !value.is_empty() && value != "false");
        if let Some(endpoint) = setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint)) {
            // Without a key, the library would ask a cloud machine's metadata service for one.
            let sources = [
                AmazonS3ConfigKey::AccessKeyId,
                AmazonS3ConfigKey::WebIdentityTokenFile,
                AmazonS3ConfigKey::SkipSignature,
            ];
            let has_key = sources.into_iter().any(|key| setting(key).is_some());
            ensure!(has_key, "there is no key for {endpoint}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
            builder = builder.with_allow_http(endpoint.starts_with("http://"));
        }
        // The library's own limit of 30 seconds is for a whole file, however large.
        builder = builder.with_config("timeout".parse()?, "1h").with_config("read_timeout".parse()?, "60s");
        let store = builder.build().map_err(|error| explain(address, error))?;
        Ok(Self { prefix: format!("{S3}{name}/"), store: Arc::new(store) })
    }

    pub fn holds(&self, address: &str) -> bool {
        address.starts_with(&self.prefix)
    }

    fn key(&self, address: &str) -> Result<Key> {
        Key::parse(address.strip_prefix(&self.prefix).unwrap_or_default())
            .with_context(|| format!("`{address}` is not a name that muster can use in S3"))
    }

    /// `None` if there is no such file.
    pub async fn size(&self, address: &str) -> Result<Option<u64>> {
        match self.store.head(&self.key(address)?).await {
            Ok(found) => Ok(Some(found.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(explain(address, error)),
        }
    }

    /// The address and size of each file that `pattern` names, as a file, a folder or a glob. It stops past `most`.
    pub async fn search(&self, pattern: &str, most: usize) -> Result<Vec<(String, u64)>> {
        if self.holds(pattern)
            && let Some(size) = self.size(pattern).await?
        {
            return Ok(vec![(pattern.into(), size)]);
        }
        let matcher = Pattern::new(pattern);
        let folder = if Pattern::has_wildcard(pattern) {
            matcher.stem().rsplit_once('/').map_or("", |(folder, _)| folder)
        } else {
            pattern
        };
        let mut listing = self.store.list(Some(&self.key(folder)?));
        let mut found = vec![];
        while found.len() <= most
            && let Some(file) = listing.try_next().await.map_err(|error| explain(pattern, error))?
        {
            let address = format!("{}{}", self.prefix, file.location);
            // A console makes a folder as an empty file, whose name the library gives without its last slash.
            let is_folder = file.size == 0 && file.location.extension().is_none();
            found.extend((matcher.matches(&address) && !is_folder).then_some((address, file.size)));
        }
        Ok(found)
    }

    pub async fn download(&self, address: &str, path: &Path) -> Result<()> {
        let mut chunks =
            self.store.get(&self.key(address)?).await.map_err(|error| explain(address, error))?.into_stream();
        let mut file = tokio::fs::File::create(path).await?;
        while let Some(chunk) = chunks.try_next().await.map_err(|error| explain(address, error))? {
            file.write_all(&chunk)
                .await
                .with_context(|| format!("cannot keep a copy of `{address}`; make room in TMPDIR"))?;
        }
        Ok(file.flush().await?)
    }

    pub async fn upload(&self, path: &Path, address: &str) -> Result<()> {
        let mut writer = BufWriter::new(self.store.clone(), self.key(address)?);
        let sent = async {
            tokio::io::copy(&mut tokio::fs::File::open(path).await?, &mut writer).await?;
            writer.shutdown().await
        };
        sent.await.map_err(|error| explain(address, error))
    }
}

fn explain(address: &str, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("S3 did not serve `{address}` ({}); {REMEDY}", text::line(&error.to_string(), 500))
}
