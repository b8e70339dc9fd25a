FROM python:3.14-slim
WORKDIR /yolo3
COPY requirements-lean.txt requirements-serve.txt ./
RUN pip install --no-cache-dir -r requirements-lean.txt -r requirements-serve.txt
COPY pyproject.toml README.md LICENSE ./
COPY yolo3 yolo3
RUN pip install --no-cache-dir --no-deps . && useradd --create-home yolo3
USER yolo3
WORKDIR /home/yolo3
EXPOSE 8000
ENTRYPOINT ["yolo3", "serve", "--host", "0.0.0.0"]
