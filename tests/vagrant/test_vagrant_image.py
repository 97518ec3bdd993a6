"""The image is used only if it has the checksum that its source publishes, or that the settings pin."""

import pytest

pytestmark = pytest.mark.vm

# Serves a folder on the sandbox's loopback for as long as one `vagrant up` takes.
SERVE_AND_UP = """
    server = WEBrick::HTTPServer.new(BindAddress: "127.0.0.1", Port: 8123, DocumentRoot: ARGV[0],
                                     AccessLog: [], Logger: WEBrick::Log.new(File::NULL))
    Thread.new { server.start }
    system("vagrant", "up", "--no-destroy-on-error")
"""


@pytest.fixture
def laptop(virtualbox):
    return virtualbox


@pytest.fixture
def up(laptop):
    return lambda: laptop.run("ruby", "-rwebrick", "-e", SERVE_AND_UP, laptop.image.parent)


def boxes(laptop):
    return list(laptop.sandbox.outside(laptop.home / ".vagrant.d/boxes").iterdir())


def test_a_download_is_checked_against_the_sums_beside_it(laptop, up):
    laptop.configure(image="http://127.0.0.1:8123/debian.qcow2")
    good = laptop.sandbox.outside(laptop.image).read_bytes()
    laptop.sandbox.write(laptop.image, good[:-1])
    output = up()
    assert "is not the expected file" in output
    assert laptop.sha512 in output
    assert not boxes(laptop)
    assert not laptop.registered("hdds")
    assert not list(laptop.sandbox.outside(laptop.home / ".vagrant.d/tmp").iterdir())

    laptop.sandbox.write(laptop.image, good)
    assert "Importing base box" in up()
    assert len(boxes(laptop)) == 1


@pytest.mark.parametrize(
    ("image", "pin", "message"),
    [
        ("http://127.0.0.1:8123/debian.qcow2", "a" * 128, "is not the expected file"),
        ("http://127.0.0.1:8123/unlisted.qcow2", "", "SHA512SUMS does not list unlisted.qcow2"),
        ("http://127.0.0.1:8123/other.qcow2", "", "404"),
        ("nowhere/debian.qcow2", "", "nowhere/SHA512SUMS: there is no such file"),
    ],
    ids=["pin outranks the sums", "unlisted", "missing", "no sums"],
)
def test_an_image_that_cannot_be_verified_is_not_used(laptop, up, image, pin, message):
    laptop.configure(image=image, image_sha512=pin)
    assert message in up()
    assert not boxes(laptop)


def test_a_file_that_is_no_disk_image(laptop, up):
    laptop.configure(image="Vagrantfile", image_sha512=laptop.run("sha512sum", "Vagrantfile")[:128])
    assert "is not a qcow2 disk image" in up()
