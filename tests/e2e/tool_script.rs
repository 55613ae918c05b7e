use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    process::Command,
};

use sa_testkit::process::scratch;

use crate::support::*;

fn serve(file: &Path) -> u16 {
    let (listener, body) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::fs::read(file).unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat()).unwrap();
        }
    });
    port
}

#[test]
fn without_conda_tools_come_from_a_checksummed_archive_unless_assets_are_given() {
    let (folder, script) = (scratch(), tools::repository().join("scripts/tool.sh"));
    let shell = |script: &str| {
        tools::stdout(Command::new("sh").args(["-ec", script]).current_dir(folder.path()))
    };
    let checksum = shell(
        "mkdir -p controller-tools/envtest bin
         printf '#!/bin/sh\\necho it runs' > controller-tools/envtest/etcd
         tar -czf envtest.tar.gz controller-tools
         for program in bash chmod curl cut dirname find grep gzip mkdir mv openssl rm sed tar touch tr uname; do
           ln -s \"$(command -v $program)\" bin/
         done
         openssl dgst -sha512 -r envtest.tar.gz | cut -d' ' -f1",
    );
    let port = serve(&folder.path().join("envtest.tar.gz"));
    let fetch = |checksum: &str, assets: &str| {
        let platforms = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"];
        let list = platforms.map(|platform| {
            format!("{}  http://127.0.0.1:{port}/envtest-{platform}.tar.gz\n", checksum.trim())
        });
        std::fs::write(folder.path().join("archives.txt"), list.concat()).unwrap();
        let paths = [("PATH", "bin"), ("TOOLS_DIR", "tools"), ("ENVTEST_ARCHIVES", "archives.txt")];
        let mut command = Command::new(&script);
        command
            .arg("etcd")
            .env_clear()
            .envs(paths.map(|(name, path)| (name, folder.path().join(path))));
        run(command.env("KUBEBUILDER_ASSETS", assets), "")
    };
    fetch(&"0".repeat(128), "").exits(1).says("does not match its checksum");
    let path = fetch(&checksum, "").exits(0).stdout;
    assert_eq!(tools::stdout(&mut Command::new(path.trim())), "it runs\n");

    let assets = Path::new(path.trim()).parent().unwrap().to_str().unwrap();
    assert_eq!(fetch("unused", assets).exits(0).stdout, path);
    fetch(&checksum, "/nonexistent").exits(1).says("KUBEBUILDER_ASSETS has no etcd");
}
