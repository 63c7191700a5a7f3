# A stand-in for the official postgres image: its paths, its stop signal and its POSTGRES_* variables.
ARG ROOT
FROM ${ROOT}
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
COPY postgres-entrypoint /usr/local/bin/
VOLUME /var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["bash", "/usr/local/bin/postgres-entrypoint"]
CMD ["postgres"]
