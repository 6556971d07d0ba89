//! A real S3 server, SeaweedFS, that checks the signature of each request.

use object_store::{
    ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use serde_json::json;

use crate::{Process, RUNTIME, Sandbox, free_port, installed, wait_until};

const KEY_ID: &str = "test-key";
const SECRET: &str = "test-secret";

/// It has one bucket, `docs`.
pub struct S3 {
    url: String,
    client: AmazonS3,
    _process: Process,
    _place: Sandbox,
}

impl S3 {
    pub fn start() -> Self {
        let place = Sandbox::default();
        let identity =
            json!({"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]});
        place.write("s3.json", json!({"identities": [identity]}).to_string());
        let port = free_port();
        let mut command = place.command(installed("s3", "weed"));
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-volume.max=20",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ]);
        command.arg(format!("-s3.port={port}"));
        for option in ["master.port", "volume.port", "filer.port"] {
            command.arg(format!("-{option}={}", free_port()));
        }
        for part in ["master", "volume", "filer", "s3"] {
            command.arg(format!("-{part}.port.grpc={}", free_port()));
        }
        let url = format!("http://127.0.0.1:{port}");
        muster_service::choose_tls();
        let builder = AmazonS3Builder::new().with_endpoint(&url).with_allow_http(true).with_bucket_name("docs");
        let client = builder.with_access_key_id(KEY_ID).with_secret_access_key(SECRET).build().unwrap();
        let server = Self { url, client, _process: Process::start(&mut command), _place: place };
        // An admin's first write makes the bucket.
        wait_until("S3 to start", || RUNTIME.block_on(server.client.put(&Path::from("ready"), "yes".into())).is_ok());
        server
    }

    pub fn open_to(&self, sandbox: Sandbox) -> Sandbox {
        sandbox.set("AWS_ENDPOINT_URL", &self.url).set("AWS_ACCESS_KEY_ID", KEY_ID).set("AWS_SECRET_ACCESS_KEY", SECRET)
    }

    pub fn write(&self, key: &str, contents: impl Into<Vec<u8>>) {
        RUNTIME.block_on(self.client.put(&Path::parse(key).unwrap(), contents.into().into())).unwrap();
    }

    pub fn read(&self, key: &str) -> String {
        let bytes = RUNTIME.block_on(async { self.client.get(&Path::parse(key).unwrap()).await?.bytes().await });
        String::from_utf8(bytes.unwrap().into()).unwrap()
    }
}
