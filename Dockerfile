# PyPI's torch brings its own CUDA libraries, so the image uses a GPU when it is given one (--gpus all).
FROM python:3.14-slim

WORKDIR /opt/lungseg
COPY requirements.txt ./
COPY stand-ins stand-ins
RUN python -m venv .venv \
 && grep -v -e '^monailabel==' -e '^-e ' requirements.txt > lean.txt \
 && .venv/bin/pip install --no-cache-dir -r lean.txt
COPY pyproject.toml README.md LICENSE source/
COPY lungseg_app source/lungseg_app
RUN .venv/bin/pip install --no-cache-dir --no-deps "$(grep '^monailabel==' requirements.txt)" ./source \
 && rm -r source

RUN useradd --uid 1000 --create-home lungseg && install -d -o lungseg -m 700 /studies
ENV PATH=/opt/lungseg/.venv/bin:$PATH LUNGSEG_PACS_FOLDER=/studies
USER 1000
WORKDIR /studies
VOLUME /studies
EXPOSE 8000

# Once there are users, a healthy server answers this request with 401.
HEALTHCHECK --start-period=120s CMD ["python", "-I", "-c", "import requests; assert requests.get('http://127.0.0.1:8000/', timeout=20).status_code in (200, 401)"]

# Nothing from outside the container is served until `lungseg users add` has been run.
CMD ["lungseg", "serve", "/studies", "--host", "0.0.0.0"]
