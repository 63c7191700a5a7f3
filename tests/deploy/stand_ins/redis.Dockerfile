# A stand-in for the official redis image: it runs its command as the user redis, in /data, without protected mode.
ARG ROOT
FROM ${ROOT}
RUN install -d -o redis -g redis /data
COPY redis-entrypoint /usr/local/bin/
WORKDIR /data
ENTRYPOINT ["bash", "/usr/local/bin/redis-entrypoint"]
CMD ["redis-server"]
