//! Throwaway TLS certificates for `localhost`.

use std::process::Command;

use tempfile::TempDir;

/// `<name>.pem` and `<name>.key` for the authorities `ca` and `stranger`, and for a `server` and a `client` that
/// `ca` signed.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn make() -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (name, signed) in [("ca", false), ("stranger", false), ("server", true), ("client", true)] {
            let mut arguments = format!(
                "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem"
            );
            if signed {
                arguments +=
                    " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
            }
            let openssl = Command::new("openssl").args(arguments.split(' ')).current_dir(&dir).output().unwrap();
            assert!(openssl.status.success());
        }
        Self(dir)
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn mysqld_options(&self) -> [String; 3] {
        [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")]
            .map(|(option, file)| format!("--ssl-{option}={}", self.path(file)))
    }
}
