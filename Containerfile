# The course on the embedded platform, with no root and no devices. docs/container.md says how to use it.

# Any Debian or Ubuntu with Python 3.11 and QEMU 7.2, or later ones.
ARG BASE=docker.io/library/debian:13-slim
FROM $BASE

# tini collects the processes that a lab leaves when it ends.
RUN apt-get update -q \
    && DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends \
        ca-certificates gcc gdb git less libc6-dev make pkg-config procps python3-dev python3-venv \
        qemu-system-x86 tini valgrind \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

# Ubuntu's images have a user 1000 already. A login shell forgets PATH, and the home may be an empty volume.
RUN if taken=$(id -nu 1000 2>/dev/null); then userdel --remove "$taken"; fi \
    && useradd --create-home --uid 1000 --user-group --shell /bin/bash student \
    && echo 'PATH=/opt/niclab/bin:$PATH' >/etc/profile.d/niclab.sh
ENV PATH=/opt/niclab/bin:$PATH LANG=C.UTF-8

# A student's server needs its hub's major version. This is that of the chart that helm/values.yaml names.
ARG JUPYTERHUB=5.5.0

# The packages have a layer of their own, so that a new lab does not fetch them again.
COPY pyproject.toml requirements.lock /usr/src/niclab/
RUN cd /usr/src/niclab && python3 -m venv /opt/niclab \
    && python -c 'import tomllib; kit = tomllib.load(open("pyproject.toml", "rb")); \
print(*kit["project"]["dependencies"], *kit["build-system"]["requires"], sep="\n")' >/tmp/wanted \
    && grep -v '^jupyterhub==' requirements.lock >/tmp/versions \
    && pip install -q --no-cache-dir -r /tmp/wanted -c /tmp/versions "jupyterhub==$JUPYTERHUB" \
    && rm /tmp/wanted /tmp/versions

# Only what .dockerignore lets through. The clone's files may be readable by their owner alone.
COPY . /usr/src/niclab
RUN pip install -q --no-cache-dir --no-deps --no-build-isolation /usr/src/niclab \
    && chmod -R a+rX /usr/src/niclab

# Each notebook would otherwise start a thread for every core of the machine.
ENV HOME=/home/student SHELL=/bin/bash NICLAB_PLATFORM=embedded NICLAB_WORK=/home/student/niclab \
    OPENBLAS_NUM_THREADS=1
# A number, so that Kubernetes can see that it is not root.
USER 1000:1000
WORKDIR /home/student
EXPOSE 8888
ENTRYPOINT ["tini", "--"]
CMD ["python", "-P", "-m", "niclab.course.container"]
