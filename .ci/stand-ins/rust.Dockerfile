FROM stand-in/debian
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates gcc git libc6-dev make \
    && rm -rf /var/lib/apt/lists/*
COPY bin /usr/local/bin
COPY lib /usr/local/lib
COPY ca-certificates.crt /usr/local/share/ca-certificates/host.crt
RUN update-ca-certificates
